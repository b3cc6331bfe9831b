"""From a circuit to a plan of loops over buffers, which any target can write out."""

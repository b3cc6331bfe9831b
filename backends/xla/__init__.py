"""Circuits as JAX functions, which XLA compiles for a processor or a GPU."""

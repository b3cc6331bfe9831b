"""Each unit's first-order effect: exact, or estimated from a few reverse passes."""

"""How a circuit runs: rings, the reference interpreter and native code."""

"""What `cc.compile` returns: argument binding, the tiers behind it, and the bridge to Numba."""

"""Minimising the objective over rows in memory, with a bound on what is left of its gradient."""

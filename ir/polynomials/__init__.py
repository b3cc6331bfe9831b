"""Polynomials that stand in for analytic gates, with proofs of their error."""

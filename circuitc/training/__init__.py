"""A whole training run as one circuit, whose inputs are the downweights of the data."""

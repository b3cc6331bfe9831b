"""Predicting what a model would do had some data never been used."""

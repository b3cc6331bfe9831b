"""Predicting what a model would do had some data never been used."""

from circuitc.deletion.prediction import Prediction, UnreliablePrediction

__all__ = ["Prediction", "UnreliablePrediction"]

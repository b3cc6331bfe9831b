"""A certified model with ids and classes, which the estimators and the store are both built on."""

from circuitc.removal.model.model import Model, Task

__all__ = ["Model", "Task"]  # as pickles name them

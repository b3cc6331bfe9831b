"""Models written in the public DSL alone: `microgpt`, `mlp`, `convnet` and `logistic`."""

from circuitc.models.text import read_lines
from circuitc.models.weights import load_weights

__all__ = ["load_weights", "read_lines"]

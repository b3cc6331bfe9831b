"""PyTorch models as circuits and learners. This needs the `pytorch` extra."""

from circuitc.extras import require

require("torch", "pytorch")

from circuitc.pytorch.learning import from_trainer, learner  # noqa: E402
from circuitc.pytorch.measuring import distance, measurement, queries, with_parameters  # noqa: E402
from circuitc.pytorch.objectives import ImportMismatch  # noqa: E402

__all__ = [
    "ImportMismatch",
    "distance",
    "from_trainer",
    "learner",
    "measurement",
    "queries",
    "with_parameters",
]

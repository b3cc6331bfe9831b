"""PyTorch models as circuits and learners. This needs the `pytorch` extra."""

from circuitc.extras import require

require("torch", "pytorch")

from circuitc.pytorch.learning import learner, measurement, with_parameters  # noqa: E402

__all__ = ["learner", "measurement", "with_parameters"]

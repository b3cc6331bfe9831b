"""microgpt in + and × alone against the analytic one, on 1,000 names."""

import harness  # isort: skip

import functools

import numpy as np
import trainings

import circuitc as cc
from circuitc.backends.lanes import PART, Mode
from circuitc.models import microgpt
from circuitc.training.measuring import measure_parts

NAMES, WEIGHTS = trainings.all_names()[:1000], trainings.microgpt_weights()
DIRECTIONS = trainings.unit_directions(PART, len(NAMES))
QUERY = microgpt.loss_on("max")
MODE = Mode(3, is_complex=True)


def one_part(learner: cc.Learner) -> np.ndarray:
    return learner.training.driver.part(MODE, DIRECTIONS)


def terms(learner: cc.Learner) -> np.ndarray:
    constant = np.concatenate([array.ravel() for array in learner.training.trained])
    return measure_parts(
        learner.measurement(QUERY), learner.training.layout, MODE, [one_part(learner)], constant
    )


def main() -> None:
    learners = [microgpt.learner(NAMES, WEIGHTS, polynomial=option) for option in (True, False)]
    cc.verify(learners[0].circuit, ring_only=True)
    np.testing.assert_allclose(terms(learners[0]), terms(learners[1]), rtol=0, atol=1e-7)
    harness.heading("Polynomial microgpt")
    ours, theirs = (1e3 * harness.best_time(learner.train) for learner in learners)
    harness.row("one training, with its guards", ours, "analytic microgpt", theirs, "ms")
    ours, theirs = (1e3 * harness.best_time(functools.partial(one_part, own)) / PART for own in learners)
    harness.row("a direction of degree 3", ours, "analytic microgpt", theirs, "ms")
    print(f"\nA polynomial direction takes {ours / theirs:.2f}× the time of an analytic one.")


if __name__ == "__main__":
    main()

"""microgpt on the Numba and JAX tiers, against the default tier."""

import harness  # isort: skip

import functools

import numpy as np
import trainings

from circuitc.backends.lanes import PART, Mode
from circuitc.models import microgpt

NAMES, WEIGHTS = trainings.all_names()[:1000], trainings.microgpt_weights()
DIRECTIONS, MODE = trainings.unit_directions(PART, len(NAMES)), Mode(3, is_complex=True)


def main() -> None:
    print("\n### A complex direction of microgpt's sketch, degree 3\n")
    print("| tier | time | over the default's | compiling |\n|---|---|---|---|")
    expected, default = None, None
    for tier, turns in ((None, 5), ("numba", 3), ("jax", 1)):
        driver = microgpt.learner(NAMES, WEIGHTS, tier=tier).training.driver
        part, results = functools.partial(driver.part, MODE, DIRECTIONS), []
        with harness.empty_cache():
            first = harness.timed(lambda part=part, results=results: results.append(part()))
        seconds = min(harness.timed(part) for _ in range(turns))
        if tier is None:
            expected, default = results[0], seconds
        np.testing.assert_allclose(results[0], expected, atol=1e-12)
        row = f"{1000 * seconds / PART:.0f} ms | {seconds / default:.2f} | {first - seconds:.1f} s"
        print(f"| {tier or 'default'} | {row} |", flush=True)


if __name__ == "__main__":
    main()

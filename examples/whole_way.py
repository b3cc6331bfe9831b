"""The deletion scheme, one compiler pass at a time.

microgpt's training and a measurement become one circuit of + and × alone. The series pass turns that into a
circuit for its Taylor coefficients, which is exported as Numba source. Gunn's estimator (arXiv 2604.07328)
then predicts a deletion from runs of that circuit along random directions, none of which knew the deletion.

Most of the time goes to Numba, which compiles the exported module for a few minutes.
"""

import argparse
import math
import runpy
from pathlib import Path

import numpy as np

import circuitc as cc
from circuitc.models import microgpt

NAMES = ["maxine", "anna", "felix", "mara", "hannah", "alex", "emma", "mats"]


def show(stage: str, circuit: cc.Circuit) -> None:
    stats = circuit.stats()
    sums = stats.adds + stats.by_kind.get("neg", 0)
    others = stats.gates - sums - stats.muls
    print(f"{stage:<24}{len(list(circuit.walk())):>8,}{sums:>13,}{stats.muls:>13,}{others:>9,}")


def measured_training(learner: cc.Learner, query: object) -> cc.Circuit:
    """From the downweights to the measurement of the trained model."""
    return learner.circuit.with_outputs(learner.measurement(query).apply(learner.circuit.outputs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--degree", type=int, default=2)
    parser.add_argument("--directions", type=int, default=2000)
    parser.add_argument("--output", type=Path, default=Path("microgpt_series.py"))
    parser.add_argument("--tiny", action="store_true", help="three names, and a model of width 2")
    arguments = parser.parse_args()
    names, size = (NAMES[:3], {"width": 2, "heads": 1, "block": 2}) if arguments.tiny else (NAMES, {})
    degree, query = arguments.degree, microgpt.loss_on("max")
    learner = microgpt.learner(names, **size, polynomial={"tolerance": 1e-5, "derivatives": degree})

    print(f"{'':<24}{'nodes':>8}{'+':>13}{'×':>13}{'others':>9}")
    show("training and measurement", measured_training(microgpt.learner(names, **size), query))
    polynomial = measured_training(learner, query)
    cc.verify(polynomial, ring_only=True)
    show("in + and × alone", polynomial)
    expanded = cc.series(polynomial, degree)
    cc.verify(expanded, ring_only=True)
    show(f"series to degree {degree}", expanded)

    source = cc.export(expanded, "numba", cc.rings.Complex128())
    arguments.output.write_text(source)
    print(f"{arguments.output} has {len(source.splitlines()):,} lines, which Numba now compiles", flush=True)
    evaluate = runpy.run_path(str(arguments.output))["evaluate"]

    # Each run gives the coefficients of the measurement at the downweights z·direction.
    real, imaginary = np.random.default_rng(0).normal(size=(2, arguments.directions, len(names)))
    directions = real + 1j * imaginary
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    z = np.eye(degree + 1)[1]
    coefficients = np.array([evaluate(np.outer(direction, z)) for direction in directions])

    deleted = np.array(["x" in name for name in names])
    overlaps, orders = directions.conj() @ deleted, np.arange(degree + 1)
    weights = [math.comb(len(names) + order - 1, order) for order in orders]
    terms = (weights * overlaps[:, None] ** orders * coefficients).real  # each row is an unbiased estimate
    print('\nThe loss on "max", as the names with an x are downweighted; 1 deletes them.')
    print("downweight   predicted              retrained")
    for downweight in (0, 0.1, 0.25, 0.5, 1):
        samples = terms @ downweight**orders
        error = samples.std() / math.sqrt(len(samples))
        retrained = learner.retrain(query, dict.fromkeys(np.flatnonzero(deleted).tolist(), downweight))
        print(f"{downweight:<13}{samples.mean():.6f} ± {error:.6f}    {retrained:.6f}")
    print("± is the sampling error alone. The higher terms that are cut off grow with the downweight.")


if __name__ == "__main__":
    main()

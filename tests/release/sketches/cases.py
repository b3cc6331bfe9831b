"""The sketches that version 0.1.0 wrote into this folder. Running this file with 0.1.0 writes them again."""

import json
import sys
from pathlib import Path

import numpy as np

import circuitc as cc
from circuitc.models import microgpt

NAMES = ["maxine", "max", "anna", "hanna", "felix", "alex"]


def regression(**options):
    generator = np.random.RandomState(0)
    features = generator.normal(size=(36, 3))
    targets = np.tanh(features @ [1.0, -0.5, 0.3]) + generator.normal(0, 0.3, 36)
    return cc.Learner(
        {"w": np.array([0.1, 0.2, -0.1]), "b": 0.0},
        lambda params, example: (cc.tanh(params["w"] @ example[0] + params["b"]) - example[1]) ** 2,
        (np.round(features, 6), np.round(targets, 6)),
        cc.optim.SGD(0.05, momentum=0.5),
        cc.Batches(size=4, epochs=2, seed=1),
        **options,
    )


def output(params):
    return cc.tanh(params["w"] @ np.array([1.0, 0.5, -1.0]) + params["b"])


def owners():
    return regression(units=[f"owner {row % 6}" for row in range(36)], labels=list("uvwxyz"))


def text():
    return microgpt.learner(NAMES, width=2, heads=1, block=4)


ROWS = [[7], [3, 11, 30], {2: 0.5, 9: 1}]
# name: (the learner, the options of cc.sketch, a query, deletions)
CASES = {
    "default": (regression, {}, output, ROWS),
    "directions": (regression, {"directions": 12, "seed": 3}, output, ROWS),
    "own_terms": (regression, {"directions": 44, "own_terms": True, "degree": 2}, output, ROWS),
    "owners": (owners, {}, output, [["owner 1"], ["owner 0", "owner 4"], {"owner 2": 0.25}]),
    "polynomial": (lambda: regression(polynomial=True), {}, output, ROWS),
    "text": (text, {"directions": 8, "degree": 1}, microgpt.loss_on("max"), [[1], [0, 4]]),
    "unfinished": (regression, {"directions": 20, "own_terms": True}, output, ROWS),
}


def answers(sketch, name):
    """Each estimator's terms, standard error and interval, for each deletion."""
    _, _, query, deletions = CASES[name]
    estimators = (
        ["least_squares", "mean", "median_of_means"] if sketch.design.directions else ["least_squares"]
    )
    found = {"effects": sketch.measure(query).effects.tolist()}
    for estimator in estimators:
        predictions = [sketch.predict(query, delete, estimator) for delete in deletions]
        found[estimator] = [[*own.terms.tolist(), own.stderr, *own.interval] for own in predictions]
    return found


def write_unfinished(learner, options, path):
    from circuitc.deletion.storing.container import Container

    original, written = Container.write, []

    def write(container, key, part):
        if len(written) == 7:
            raise KeyboardInterrupt
        written.append(original(container, key, part))

    Container.write = write
    try:
        cc.sketch(learner, path=path, workers=1, **options)
    except KeyboardInterrupt:
        Container.write = original


if __name__ == "__main__":
    folder, record = Path(sys.argv[1]), {}
    for name, (make, options, _, _) in CASES.items():
        sketch = cc.sketch(make(), **options)
        record[name] = answers(sketch, name)
        if name == "unfinished":
            write_unfinished(make(), options, folder / "unfinished.sketch")
        else:
            sketch.save(folder / f"{name}.sketch")
    (folder / "answers.json").write_text(json.dumps(record) + "\n")

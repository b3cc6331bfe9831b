"""What the default sketch of microgpt costs: to plan, to build, to keep, and to ask."""

import harness  # isort: skip

import itertools

import trainings

import circuitc as cc
from circuitc.models import microgpt


def main() -> None:
    names = trainings.all_names()
    learner, rows = microgpt.learner(names[:1000], trainings.microgpt_weights()), list(range(0, 1000, 100))
    cc.sketch(microgpt.learner(names[:1000], trainings.microgpt_weights()), directions=1, progress=False)
    sketches = []
    seconds = harness.timed(lambda: sketches.append(cc.sketch(learner, progress=False)))
    sketch = sketches[0]

    harness.heading("The default sketch of microgpt, on 1,000 names")
    harness.row("`cc.plan_sketch`", harness.timed(lambda: cc.plan_sketch(learner)), "building", seconds)
    harness.row("the time that the plan expects", cc.plan_sketch(learner).seconds, "building", seconds)

    unseen, query = itertools.cycle(names[1000:]), microgpt.loss_on("max")
    first, retraining = harness.best_in_turns(
        lambda: harness.best_time(lambda: sketch.predict(microgpt.loss_on(next(unseen)), rows), 5),
        lambda: harness.best_time(lambda: learner.retrain(microgpt.loss_on(next(unseen)), rows), 5),
    )
    harness.row("the first answer for a new measurement", first * 1e3, "retraining", retraining * 1e3, "ms")
    harness.row("building", seconds * 1e3, "retraining", retraining * 1e3, "ms")
    later = harness.best_time(lambda: [sketch.predict(query, rows) for _ in range(1000)]) / 1000
    harness.row("each later answer", later * 1e3, "retraining", retraining * 1e3, "ms")
    print(f"\nIt takes {sketch.nbytes / 1e6:.3g} MB.")


if __name__ == "__main__":
    main()

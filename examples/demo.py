"""Sketch a transformer's training on first names, then predict deletions beside real retraining.

Usage: python examples/demo.py [FILE], where FILE has one name on each line.
"""

import argparse
import random
import sys
import time
from collections import Counter

import circuitc as cc
from circuitc.models import microgpt, read_lines


def load_names(file: str | None, limit: int) -> list[str]:
    if file is None:
        try:
            from faker.providers.person.en import Provider
        except ImportError:
            sys.exit('demo: name a file of names, or install Faker with pip install ".[demo]"')
        names = sorted({name.lower() for name in Provider.first_names})
    else:
        names = read_lines(file)
    random.Random(0).shuffle(names)
    print(f"Training on {min(limit, len(names)):,} of the {len(names):,} names in {file or 'Faker'}.")
    return names[:limit]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--names", type=int, default=1000, help="the most names to train on")
    arguments = parser.parse_args()
    names = load_names(arguments.file, arguments.names)

    learner = microgpt.learner(names)
    print(f"Traced and differentiated: training is one circuit of {learner.circuit.stats().muls:,} products.")
    print("Compiling it to vector code and sketching it, before any question is asked.", flush=True)
    sketch = cc.sketch(learner, progress=True)

    word = "max" if set("max") <= set(sketch.context["vocabulary"]) else names[0]
    query = microgpt.loss_on(word)
    response = sketch.measure(query)
    helpful, harmful = response.extremes(5)
    rare = min(word, key=Counter("".join(names)).__getitem__)
    generator = random.Random(1)
    deletions = {
        f"names with {rare!r}": [row for row, name in enumerate(names) if rare in name],
        f"names that start {word[:2]!r}": [row for row, name in enumerate(names) if name[:2] == word[:2]],
        "the most helpful name": helpful[:1],
        "the most harmful names": harmful,
        "some at random": generator.sample(range(len(names)), 1 + len(names) // 20),
    }

    print(f"\nThe loss on {word!r} is {learner.retrain(query):.4f}. Had some names never been used:\n")
    print(f"  {'deleted':<23}{'names':>6}{'predicted':>11}{'95% interval':>19}{'retrained':>11}")
    predicting = retraining = 0.0
    for description, rows in deletions.items():
        start = time.perf_counter()
        prediction = response.predict(rows)
        middle = time.perf_counter()
        truth = learner.retrain(query, delete=rows)
        predicting, retraining = predicting + middle - start, retraining + time.perf_counter() - middle
        interval = "{:.4f} to {:.4f}".format(*prediction.interval)
        print(f"  {description:<23}{len(rows):>6}{prediction.after:>11.4f}{interval:>19}{truth:>11.4f}")
    print("\nAn interval of no width means that the sketch chose to store that very retraining.")
    print(f"The predictions took {predicting * 1e3:.1f} ms, and the retrainings {retraining * 1e3:.0f} ms.")

    print(f"\nWhat matters most to {word!r}, and the change in its loss without it:")
    for group in response.groups(3):
        print(
            f"  {group.name}, {len(group.ids)} names: {', '.join(group.labels[:6])}, ... {group.change:+.4f}"
        )
    for title, rows in (("helpful", helpful), ("harmful", harmful)):
        print(f"  {title}:", ", ".join(f"{names[row]} {response.effects[row]:+.4f}" for row in rows))


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal cannot show
    try:
        main()
    except (cc.CircuitError, OSError) as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

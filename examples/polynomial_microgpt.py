"""Train and sketch microgpt as a circuit of + and × alone, beside the ordinary one."""

import argparse
import random

import numpy as np
from faker.providers.person.en import Provider

import circuitc as cc
from circuitc.models import microgpt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train on 40 names, not 1,000")
    names = sorted({name.lower() for name in Provider.first_names})
    random.Random(0).shuffle(names)
    names = ["maxine", *names[: 39 if parser.parse_args().quick else 999]]
    query, with_x = microgpt.loss_on("max"), np.array(["x" in name for name in names])

    for polynomial in (False, True):
        learner = microgpt.learner(names, polynomial=polynomial)
        measurement = learner.measurement(query)
        if polynomial:
            cc.verify(learner.circuit, ring_only=True)
            cc.verify(measurement, ring_only=True)
            print(learner.polynomial_report)
        predicted = cc.sketch(learner).predict(measurement, delete=with_x)
        print(
            f"{'polynomial' if polynomial else 'analytic'}: loss {predicted.before:.9f}; without the names "
            f"with an x, predicted {predicted.after:.9f} and retrained {learner.retrain(query, with_x):.9f}"
        )


if __name__ == "__main__":
    main()

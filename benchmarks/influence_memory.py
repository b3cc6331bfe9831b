"""Peak bytes for each trained parameter, with Adam in float32, above what a model of next to none takes."""

import harness  # isort: skip  # noqa: F401

import concurrent.futures
import multiprocessing
import resource
import warnings

import numpy as np

import circuitc as cc
from circuitc.models import mlp

ROUTES = {
    "`train`": lambda learner, query: learner.train(),
    "`influence`, with its check": lambda learner, query: learner.influence(query),
    "a sketch with `queries=`": lambda learner, query: cc.sketch(
        learner, queries=query, workers=1, progress=False
    ),
}


def peak(route: str, width: int) -> tuple[int, int]:
    warnings.simplefilter("ignore")
    generator = np.random.default_rng(0)
    features, labels = generator.normal(size=(128, width)), generator.integers(0, 10, 128)
    settings = {"optimizer": cc.optim.Adam(1e-4), "batches": cc.Batches(32), "dtype": "float32"}
    learner = mlp.learner(features, labels, hidden=[width], **settings)
    ROUTES[route](learner, mlp.loss_on(features[0], labels[0]))
    return learner.training.layout.size, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    print("| route | bytes for each of 4 million parameters |\n|---|---|")
    context = multiprocessing.get_context("spawn")
    for name in ROUTES:
        with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            (few, least), (many, most) = pool.map(peak, [name] * 2, [16, 2000])
        print(f"| {name} | {(most - least) / (many - few):.0f} |", flush=True)

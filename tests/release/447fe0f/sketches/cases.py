"""The learners whose sketches the release 447fe0f wrote into this folder."""

import runpy
from pathlib import Path

import numpy as np
import torch

import circuitc as cc
from circuitc import pytorch

earlier = runpy.run_path(str(Path(__file__).parents[2] / "sketches/cases.py"))
regression, output, ROWS = earlier["regression"], earlier["output"], earlier["ROWS"]
_generator = np.random.RandomState(1)
IMAGES, LABELS = _generator.normal(size=(22, 1, 3, 3)).round(6), _generator.randint(0, 2, 22)


def held_out(params):
    return cc.tanh(IMAGES[:3, 0, 0] @ params["w"] + params["b"])


def second_example(params):
    return cc.tanh(params["w"] @ IMAGES[1, 0, 0] + params["b"])


def dropping():
    def loss(params, batch):
        hidden = cc.nn.dropout(cc.tanh(params["w"] @ batch[0].T), 0.2)  # the rows are on the second axis
        return (hidden.sum(0) - batch[1]) ** 2

    data, start = (IMAGES[:, 0, 0], 1.0 * LABELS), {"w": IMAGES[0, 0, :2] / 2}
    return cc.Learner(
        start, loss, data, cc.optim.Adam(0.02), cc.Batches(4, 2, seed=3), batched=True, clip=1.0
    )


def network(*middle, dtype=torch.float64):
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(1, 2, 2), *middle, nn.Tanh(), nn.Flatten(), nn.Linear(8, 2)).to(dtype)
    generator = np.random.RandomState(2)
    for parameter in model.parameters():
        parameter.data = torch.tensor(generator.normal(0, 0.5, parameter.shape).round(6), dtype=dtype)
    return model, (torch.tensor(IMAGES, dtype=dtype), torch.tensor(LABELS))


def classifying(model, batch):
    return torch.nn.functional.cross_entropy(model(batch[0]), batch[1], reduction="none")


def imported(dtype=torch.float64):
    model, data = network(torch.nn.BatchNorm2d(2), torch.nn.Dropout(0.1), dtype=dtype)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    return pytorch.learner(model, classifying, data, optimizer, cc.Batches(4, 2, seed=0), eps_root=1e-3)


def from_loader():
    model, data = network()
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*data), batch_size=4)
    return pytorch.learner(model, classifying, loader, torch.optim.SGD(model.parameters(), 0.05))


def first_filter(params):
    return params["0.weight"].sum()


def corner(params):
    return params["w"][0, 0]


SETS = [[7], [3, 11, 20], {2: 0.5, 9: 1}]
# name: (the learner, the options of cc.sketch, a query, deletions)
CASES = {
    "default": (regression, {}, output, [*ROWS, list(range(0, 36, 3))]),
    "groups": (regression, {"groups": {"first": range(9)}, "seeds": 2}, output, [*ROWS, list(range(9))]),
    "queries": (regression, {"queries": {"one": output, "set": held_out}}, second_example, ROWS),
    "polynomial": (lambda: regression(polynomial=True), {"queries": output}, output, ROWS),
    "text": (earlier["text"], *earlier["CASES"]["text"][1:]),
    "dropping": (dropping, {}, corner, SETS),
    "imported": (imported, {}, first_filter, SETS),
    "imported_queries": (lambda: imported(torch.float32), {"queries": first_filter}, first_filter, SETS),
    "loader": (from_loader, {}, first_filter, SETS),
}


def answers(sketch, name):
    """The effects, and then each deletion's value, standard error and interval."""
    _, _, query, deletions = CASES[name]
    predictions = [sketch.predict(query, delete) for delete in deletions]
    return [
        *sketch.measure(query).effects,
        *(x for own in predictions for x in (own.after, own.stderr, *own.interval)),
    ]


# name: a group that the sketch holds
GROUPS = {
    "default": [0, 2, 3, 8, 15, 19, 24, 29, 33, 35],
    "groups": [4, 9, 11, 17, 18, 23, 31, 32, 33],
    "queries": [4, 6, 10, 13, 18, 23, 26, 31, 32, 33],
}


def interacting(sketch, name):
    """The value and the interval for sets in and around a group, whose units interact."""
    response, ids = sketch.measure(CASES[name][2]), GROUPS[name]
    deletions = [ids[1:], ids[:-2], ids[::2], [*ids, 5, 7], dict.fromkeys(ids, 0.9), dict.fromkeys(ids, -0.5)]
    return [x for own in map(response.predict, deletions) for x in (own.after, *own.interval)]

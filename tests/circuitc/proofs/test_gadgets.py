"""Every assignment of the wires is searched, in a small field, in the file that a prover would read."""

import itertools
import math

import numpy as np
import pytest
from iden3 import read_r1cs

import circuitc as cc
from circuitc.dsl.loops import while_loop
from circuitc.dsl.tensor import gate
from circuitc.ir.guard import Guard
from circuitc.proofs import linear

PRIME = 37
FIELD = cc.rings.PrimeField(PRIME)
KINDS = {
    *("product", "inverse", "one at zero", "zero elsewhere", "sign", "bit", "lowest bit", "output"),
    *("range bit", "lowest range bit", "top range bit", "fixed value", "long sum", "loop's end"),
}


SQUARE = cc.trace(lambda x: x * x, x=())
GUARDED = cc.Circuit(SQUARE.inputs, SQUARE.outputs, guard=Guard("square", -2.5, 5.0))


def partial_sums(x, y):
    total = x * y + x + 2
    return (total + y) * x, (total - y) * y


# A function, the ranges of its inputs, and what it is on Python's integers: None where it is undefined.
CASES = {
    "sum": (lambda x, y: 3 * x - y + 1, {}, lambda x, y: 3 * x - y + 1),
    "products": (lambda x, y: 2 * x * x * y + y, {}, lambda x, y: 2 * x * x * y + y),
    "one product twice": (lambda x, y: (x * y, x * y + 1), {}, lambda x, y: (x * y, x * y + 1)),
    "division": (lambda x, y: x / y, {}, lambda x, y: x * pow(y, -1, PRIME) if y else None),
    "equality": (lambda x, y: x == y, {}, lambda x, y: x == y),
    "choice": (lambda x, y: gate("select", x, y, 5), {}, lambda x, y: y if x else 5),
    "where": (lambda x, y: np.where(x != 2, y, x), {}, lambda x, y: y if x != 2 else x),
    "below": (lambda x, y: x < y, {"x": (-5, 6), "y": (0, 9)}, lambda x, y: x < y),
    "at most": (lambda x, y: x <= y, {"x": (0, 7), "y": (-8, 2)}, lambda x, y: x <= y),
    "decided": (lambda x, y: (x < y, x > y), {"x": (0, 2), "y": (3, 5)}, lambda x, y: (1, 0)),
    "relu": (cc.nn.relu, {"x": (-16, 15)}, lambda x: max(x, 0)),
    "abs": (lambda x: abs(x), {"x": (-9, 4)}, abs),
    "sign": (lambda x: np.sign(x), {"x": (-3, 11)}, lambda x: (x > 0) - (x < 0)),
    "sign of one bit": (lambda x: cc.nn.relu(x), {"x": (-1, 0)}, lambda x: 0),
    "maximum": (lambda x, y: cc.maximum(x, y), {"x": (-6, 7), "y": (-7, 6)}, max),
    "max": (
        lambda x, y: cc.stack([x, y, -x]).max(),
        {"x": (-3, 3), "y": (0, 4)},
        lambda x, y: max(abs(x), y),
    ),
    "shift": (lambda x: x // 4, {"x": (-13, 14)}, lambda x: x >> 2),
    "shift of positives": (lambda x: x // 2, {"x": (2, 15)}, lambda x: x >> 1),
    "shift of negatives": (lambda x: x // 2, {"x": (-11, -1)}, lambda x: x >> 1),
    "shift past the end": (lambda x: x // 64, {"x": (-5, 5)}, lambda x: x >> 6),
    "remainder": (lambda x: x % 8, {"x": (-16, 12)}, lambda x: x % 8),
    "shared bits": (lambda x: cc.nn.relu((x + 1) // 2), {"x": (-9, 9)}, lambda x: max(x + 1 >> 1, 0)),
    "while": (
        lambda x: while_loop(lambda y: y != 0, lambda y: y + 1, x, max_steps=2),
        {},
        lambda x: 0 if -x % PRIME <= 2 else None,
    ),
    "while that divides": (
        lambda x, y: while_loop(lambda v: v[0] != 0, lambda v: (v[0] - 1, v[1] / v[0]), (x, y), 2)[1],
        {},
        lambda x, y: y * pow(math.factorial(x), -1, PRIME) if x <= 2 else None,
    ),
    "guard": (
        lambda x: cc.call(GUARDED, x + 1),
        {"x": (-8, 7)},
        lambda x: (x + 1) ** 2 if -4 < x < 5 else None,
    ),
    "unread input": (lambda x, y: x, {"y": (1, 3)}, lambda x, y: x),
    "long sum": (partial_sums, {}, partial_sums),
    **{
        f"range of {n}": (lambda x: x, {"x": (-2, n - 3)}, lambda x: x)
        for n in (1, 2, 3, 4, 5, 7, 8, 9, 17, 32)
    },
}


def built(name, tmp_path, monkeypatch):
    function, ranges, _ = CASES[name]
    names = "xy"[: 1 if function is cc.nn.relu else function.__code__.co_argcount]
    with monkeypatch.context() as patch:
        if name == "long sum":
            patch.setattr(linear, "LONG", 2)
        system = cc.r1cs(cc.trace(function, **dict.fromkeys(names, ())), FIELD, ranges=ranges)
    system.write(tmp_path / "m.r1cs")
    matrices = system._matrices
    return system, read_r1cs(tmp_path / "m.r1cs"), [matrices.labels[at][1] for at in matrices.row_labels]


def meant(name, inputs):
    """From each point at which the function is defined to its outputs."""
    _, ranges, reference = CASES[name]
    ends = (ranges.get(own, (0, PRIME - 1)) for own in "xy"[:inputs])
    points = itertools.product(*(range(low, high + 1) for low, high in ends))
    return {point: np.ravel(reference(*point)) % PRIME for point in points if reference(*point) is not None}


def satisfiable(file, constraints):
    """The outputs and inputs of every satisfying witness. A wire is tried at every value of the field."""
    shown = list(range(1, 1 + file.outputs + file.private))
    rows, columns, pending = np.ones((1, 1), np.int64), [0], list(constraints)

    def extend(wires):
        nonlocal rows
        for wire in sorted(set(wires) - set(columns)):
            rows = np.column_stack([rows.repeat(PRIME, 0), np.tile(np.arange(PRIME), len(rows))])
            columns.append(wire)

    while pending:
        pending.sort(key=lambda row: -len(set().union(*row) - set(columns)))
        row = pending.pop()
        extend(set().union(*row))
        a, b, c = (rows @ [terms.get(wire, 0) for wire in columns] for terms in row)
        rows = rows[(a * b - c) % PRIME == 0]
        # What no later constraint reads can be forgotten.
        columns, before = sorted(set(columns) & {0, *shown}.union(*itertools.chain(*pending))), columns
        rows = np.unique(rows[:, [before.index(wire) for wire in columns]], axis=0)
    extend(shown)
    return set(map(tuple, rows[:, [columns.index(wire) for wire in shown]].tolist()))


def is_exact(name, file, constraints):
    wanted = {(*outputs, *np.mod(point, PRIME)) for point, outputs in meant(name, file.private).items()}
    return satisfiable(file, constraints) == wanted


@pytest.mark.quick_one_in(3)
@pytest.mark.parametrize("name", CASES)
def test_only_the_true_outputs_have_a_witness(name, tmp_path, monkeypatch):
    system, file, _ = built(name, tmp_path, monkeypatch)
    assert is_exact(name, file, file.constraints)
    points = meant(name, file.private)
    witnesses = system.witness(*np.array(list(points)).T)
    assert witnesses[:, 1 : 1 + file.outputs].tolist() == np.array(list(points.values())).tolist()
    assert system.is_satisfied(witnesses[:: math.ceil(len(points) / 150)])


@pytest.mark.slow
def test_no_kind_of_constraint_can_be_left_out(tmp_path, monkeypatch):
    seen, needed = set(), set()
    for name in sorted(CASES, key=lambda name: len(CASES[name][1])):
        _, file, kinds = built(name, tmp_path, monkeypatch)
        seen.update(kinds)
        for kind in set(kinds) - needed:
            if not is_exact(name, file, [row for row, own in zip(file.constraints, kinds) if own != kind]):
                needed.add(kind)
    assert needed == seen == KINDS


WRAPPERS = {
    "text": lambda circuit: cc.parse(str(cc.optimize(circuit))),
    "call": lambda circuit: cc.trace(lambda x: (cc.call(circuit, x), x[0] ** 5), x=(2,)),
    "loop": lambda circuit: cc.trace(
        lambda x: cc.scan(lambda _, step: (0, cc.call(circuit, x + step * x[1])), 0, np.arange(2))[1], x=(2,)
    ),
}


@pytest.mark.parametrize("wrapper", [None, *WRAPPERS])
def test_a_calibrated_range_is_held_by_the_constraints(wrapper):
    """With the range of the input alone, the prover could take a polynomial where it is wildly wrong."""
    circuit = cc.trace(lambda x: cc.log(x[0] - x[1]), x=(2,))
    q = cc.fixed_point(circuit, calibrate={"x": [[1, 0], [2, 0.5], [3, 2]]}, bits=8)
    (scale,) = q.input_scales
    system = cc.r1cs(WRAPPERS[wrapper](q.circuit), ranges={"x": (0, 4 << scale)}) if wrapper else cc.r1cs(q)
    forge = cc.compile(system.witness_circuit, system.ring)
    for point, is_inside in (([2, 1], True), ([1, 1], False), ([0, 3], False)):
        assert system.is_satisfied(forge(np.array(point) << scale)) == is_inside
    unit = 1 << scale if wrapper else 1
    assert system.is_satisfied(system.witness([2 * unit, unit]))
    with pytest.raises(
        cc.CircuitError, match=r"test_gadgets\.py:\d+: " * (wrapper != "text") + "the input of log is"
    ):
        system.witness([unit, unit])

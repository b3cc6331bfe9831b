"""Seeded random circuits, and points to run them at."""

import random
from fractions import Fraction

import numpy as np
from scipy import special

import circuitc as cc
from circuitc.backends.interpreter import interpret

NEAR_ZERO = [
    *(np.tan, np.sinh, np.cosh, np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arctanh),
    *(np.log1p, np.expm1, np.exp2, special.erfc),
]
OFFSET = Fraction(2, 7)  # keeps jumps away from the whole numbers that constants make


def flat_circuit(seed, gates=40, inputs=4, outputs=2, max_degree=12):
    """Scalar +, −, × and negation on inputs x0, x1, ... and small integers. It runs in every ring."""
    rng = random.Random(seed)

    def flat(**arguments):
        pool = [(value, 1) for value in arguments.values()]

        def pick():
            return rng.choice(pool[-6:] if rng.random() < 0.6 else pool)

        for _ in range(gates):
            (a, left), (b, right) = pick(), pick()
            if rng.random() < 0.15:
                b, right = rng.randint(-2, 3), 0
            op = rng.choice("+++--****n")
            if op == "*" and left + right <= max_degree:
                pool.append((a * b, left + right))
            else:
                pool.append((-a if op == "n" else a - b if op == "-" else a + b, max(left, right)))
        values = [value for value, _ in pool]
        return [sum(values[-5:]), *(rng.choice(values[-10:]) for _ in range(outputs - 1))]

    return cc.trace(flat, **{f"x{i}": () for i in range(inputs)})


def tensor_circuit(seed, steps=6, analytic=False, nonsmooth=False, indices=False):
    """Tensor ops, calls and scans on x: (), v: (3,) and m: (3, 3), giving a scalar and a vector.

    Without flags it runs in every ring. `indices` adds an input i = Index((3,)) of values below 3.
    """
    rng = random.Random(seed)

    def positions():
        return [rng.randrange(3) for _ in range(3)]

    @cc.function
    def blend(a, b):
        return a * b + a[0], a - b

    def loop(a, b, m):
        def step(carry, entry):
            (first, second), (row, at) = carry, entry
            return (second + row, first * b[at] - b * b), first.sum()

        (first, second), sums = cc.scan(step, (a, b), (m, np.array(positions())), reverse=rng.random() < 0.5)
        return rng.choice([first, second + sums])

    def loop_in_loop(a, b, m):
        return cc.scan(lambda carry, _: (blend(loop(carry, b, m), b)[1], None), a, length=2)[0]

    def scattered(a, b, index):
        picked = cc.trace(lambda u, w, at: (u[at] * w).sum(), u=(3,), w=(3,), at=cc.Index(3))
        return cc.call(cc.value_and_grad(picked, "u"), a, b, index)[1]

    moves = [
        lambda a, b, m, i: a + b,
        lambda a, b, m, i: a * b - 2,
        lambda a, b, m, i: -a + np.array([1, -2, 3]),
        lambda a, b, m, i: m @ a,
        lambda a, b, m, i: (a[:, None] * b + m.T).sum(rng.randrange(2)),
        lambda a, b, m, i: cc.concatenate([a[1:], b[:1]]),
        lambda a, b, m, i: cc.stack([a[2], a @ b, b[0]]),
        lambda a, b, m, i: a[i] + m.reshape(9)[3:6],
        lambda a, b, m, i: cc.where(i < 1, a, b) + (i * 2 + 1) // 2 % 3,
        lambda a, b, m, i: scattered(a, b, i),
        lambda a, b, m, i: rng.choice(blend(a, b)),
        lambda a, b, m, i: loop(a, b, m),
        lambda a, b, m, i: loop_in_loop(a, b, m),
    ]
    if analytic:
        moves += [
            lambda a, b, m, i: rng.choice([cc.tanh, cc.sin, cc.cos, cc.erf, cc.nn.gelu, cc.nn.softplus])(a),
            lambda a, b, m, i: rng.choice([cc.log, cc.sqrt, cc.rsqrt, cc.reciprocal])(a * a + 1),
            lambda a, b, m, i: cc.exp(cc.nn.sigmoid(a)),
            lambda a, b, m, i: rng.choice(NEAR_ZERO)(cc.tanh(a) / 2),
            lambda a, b, m, i: rng.choice([np.log2, np.log10, np.arccosh])(cc.tanh(a) + 3),
            lambda a, b, m, i: rng.choice([np.divide, np.hypot, np.logaddexp])(cc.tanh(a), cc.sin(b) + 2),
            lambda a, b, m, i: (cc.sin(a) + 2) ** rng.choice([1.5, cc.tanh(b), np.arange(-1, 2)]),
            lambda a, b, m, i: rng.choice([cc.nn.softmax, cc.nn.log_softmax])(a),
            lambda a, b, m, i: rng.choice([cc.nn.softmax, cc.nn.log_softmax])(m * a, mask=i <= i[:, None])[1],
        ]
    if nonsmooth:
        moves += [
            lambda a, b, m, i: cc.maximum(a, b) + abs(a),
            lambda a, b, m, i: cc.nn.relu(a) + (m * b).max(1),
            lambda a, b, m, i: np.where((a > OFFSET) & ~(b <= -OFFSET), a * b, np.clip(a, -OFFSET, OFFSET)),
            lambda a, b, m, i: np.floor(a + OFFSET) * b + (a + OFFSET) % (b * b + 1),
            lambda a, b, m, i: np.sort(a + OFFSET * m[0]) + b[(a + OFFSET * m[2]).argmax()],
        ]

    if analytic and nonsmooth:  # these are for real numbers alone
        moves += [
            lambda a, b, m, i: np.arctan2(a, b * b + 1) + special.gammaln(cc.tanh(a) + 2),
            lambda a, b, m, i: cc.logsumexp(m * a, 1),
        ]

    def tensors(x, v, m, i=None):
        pool = [v, v * x, m[1]]
        for _ in range(steps):
            index = i if i is not None and rng.random() < 0.7 else cc.asindex(positions())
            pool.append(rng.choice(moves)(pool[-1], rng.choice(pool[:4]), m, index))
        return (pool[-1] * pool[-2]).sum() + x, pool[-1]

    return cc.trace(tensors, x=(), v=(3,), m=(3, 3), **({"i": cc.Index(3)} if indices else {}))


def random_point(circuit, seed):
    """An argument for each input: floats between −1 and 1, or indices below 3."""
    rng = np.random.default_rng(seed)
    return [
        np.asarray(rng.integers(0, 3, node.shape) if node.control else rng.uniform(-1, 1, node.shape))
        for node in circuit.inputs
    ]


def evaluate(circuit, *arguments):
    """The outputs in float64, from the reference interpreter."""
    arrays = [np.asarray(a, np.int64 if n.control else float) for a, n in zip(arguments, circuit.inputs)]
    return interpret(circuit, cc.rings.Float64(), arrays)


def assert_same_values(first, second, seed=0):
    point = random_point(first, seed)
    for got, expected in zip(evaluate(second, *point), evaluate(first, *point), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-9, equal_nan=False, strict=True)

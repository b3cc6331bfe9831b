import concurrent.futures
import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest
import sympy
from ring_cases import BABY_BEAR, TIERS

import circuitc as cc
from circuitc.backends.cpu.flat import program
from circuitc.evaluation import evaluator

every_tier = pytest.mark.parametrize("tier", TIERS)


def model(x, v):
    return x * x + cc.sum(v * v) * x + 3


GRADIENT = cc.value_and_grad(cc.trace(model, x=(), v=(3,)), "v")
TREE = cc.trace(lambda p, x: p["w"] @ x + p["layers"][1], p={"w": (2,), "layers": [None, ()]}, x=(2,))


def test_arguments_go_by_position_keyword_and_tree():
    run, w, x = cc.compile(TREE), [1, 2], [3, 4]
    tree = {"layers": (None, 5), "w": w}
    for result in (run(tree, x), run(x=x, p=tree), run(w, 5, x), run(x=x, **{"p.w": w, "p.layers.1": 5})):
        assert isinstance(result, np.ndarray) and result == 16


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ([{"w": [1, 2]}, [3, 4]], {}, "is missing 'p.layers.1'"),
        ([{"w": [1, 2], "layers": [None, 5], "b": 1}, [3, 4]], {}, "has no argument 'p.b'"),
        ([[1, 2], [3, 4]], {}, "'p.0'|should be a dict"),
        ([[1, 2], 5, [3, 4], 6], {}, "got 4 arguments"),
        ([[1, 2], 5, [3, 4]], {"x": [3, 4]}, "'x' twice"),
        ([[1, 2], 5, [3, 4, 5]], {}, r"'x' should have shape \(2,\), or \(n, 2\) for a batch, not \(3,\)"),
        ([[1, 2], [5, 6, 7], [[3, 4]] * 2], {}, "'p.layers.1' has 3, 'x' has 2"),
        ([[1, 2], 5j, [3, 4]], {}, "'p.layers.1' holds complex128"),
        ([[1, 2], 5, ["3", "4"]], {}, "'x' holds"),
        ([[1, None], 5, [3, 4]], {}, "'p.w' holds object"),
        ([[1, 2], 5, [[3, 4], [5]]], {}, "rows of argument 'x'"),
        ([[1, 2], 5, np.ma.array([3, 4], mask=[0, 1])], {}, "'x' has masked entries"),
        ([[1, 2], 5, [3, 4]], {"out": np.empty(2)}, r"out should have shape \(\)"),
        ([[1, 2], 5, [3, 4]], {"out": np.empty((), np.float32)}, "out should be an array of float64"),
        ([[1, 2], 5, [3, 4]], {"out": np.broadcast_to(1.0, ())}, "read-only"),
    ],
)
def test_a_bad_call_names_the_argument(arguments, keywords, message):
    with pytest.raises(cc.CircuitError, match=message):
        cc.compile(TREE)(*arguments, **keywords)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"tier": "jit"}, "no tier 'jit'"), ({"threads": 0}, "threads"), ({"ring": cc.rings.Float64}, "ring")],
)
def test_bad_options(options, message):
    with pytest.raises(cc.CircuitError, match=message):
        cc.compile(GRADIENT, **options)


@every_tier
def test_batches_of_any_length_and_layout(tier):
    run, rng = cc.compile(GRADIENT, tier=tier), np.random.default_rng(0)
    for count in (0, 1, 3, 20):
        xs, vs = rng.normal(size=2 * count)[::2], rng.normal(size=(3, count)).astype(">f8").T
        values, gradients = run(xs, vs)
        np.testing.assert_allclose(values, xs * xs + (vs * vs).sum(1) * xs + 3, strict=True)
        np.testing.assert_allclose(gradients, 2 * vs * xs[:, None], strict=True)


@every_tier
def test_out_receives_the_results_even_when_it_is_an_argument(tier):
    run, xs = cc.compile(GRADIENT, tier=tier), np.arange(200.0)
    vs = np.arange(600.0).reshape(200, 3)
    expected = run(xs, vs)
    for out in ((np.empty(200), np.empty((200, 3))), (np.empty(400)[::2], np.empty((3, 200)).T), (xs, vs)):
        results = run(xs, vs, out=out)
        for result, target, wanted in zip(results, out, expected):
            assert result is target
            np.testing.assert_array_equal(target, wanted)


@every_tier
def test_results_belong_to_the_caller(tier):
    run, x = cc.compile(cc.trace(lambda x: (x, x, np.ones(2)), x=(2,)), tier=tier), np.zeros(2)
    for result in run(x):
        result += 5
    assert [own.tolist() for own in (x, *run(x))] == [[0, 0], [0, 0], [0, 0], [1, 1]]


def test_threads_split_a_batch_and_share_an_evaluator(monkeypatch):
    monkeypatch.setattr(program, "_THREAD_WORK", 100)
    xs, v = np.arange(5001.0), np.ones(3)
    run = cc.compile(GRADIENT, threads=3)
    np.testing.assert_array_equal(run(xs, v)[0], xs * xs + 3 * xs + 3)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda x: run(x, v)[0], xs)), xs * xs + 3 * xs + 3)


def test_a_pickle_runs_in_another_process():
    data = pickle.dumps(cc.compile(GRADIENT, cc.rings.PrimeField(7), tier="compiled"))
    code = "import pickle, sys; run = pickle.load(sys.stdin.buffer); print(run.tier, run(2, [1, 2, 4])[0])"
    assert subprocess.check_output([sys.executable, "-c", code], input=data).split() == [b"compiled", b"0"]
    with pytest.raises(cc.CircuitError, match="newer"):
        evaluator._restore(2)


def test_the_tier_follows_the_circuits_form():
    def product(a):
        return a @ a

    assert cc.compile(GRADIENT).tier == "tape"
    assert cc.compile(cc.trace(product, a=(64, 64))).tier == "tensor"
    assert cc.compile(cc.flatten(cc.trace(product, a=(16, 16)))).tier == "tape"
    assert cc.compile(GRADIENT, cc.rings.Integers()).tier == "interpreter"


@every_tier
def test_names_stay_text(tier):
    names = ["out", "self", "a.b", "x\n; ret void", "__import__('os')"]
    symbols = [sympy.Symbol(name) for name in names]
    run = cc.compile(cc.from_sympy(sympy.prod(symbols), symbols), tier=tier)
    assert run(**dict(zip(names, range(1, 6)))) == run(1, 2, 3, 4, 5) == 120
    assert "\n; ret void" not in run.source


@pytest.mark.parametrize("tier", [None, "interpreter"])
def test_an_index_out_of_range_is_refused_by_name(tier):
    def lookup(v, i, steps):
        return v[i[1:]].sum() + cc.scan(lambda total, at: (total + v[at], None), 0, steps)[0]

    run = cc.compile(cc.trace(lookup, v=(3,), i=cc.Index(3), steps=cc.Index(2)), tier=tier)
    assert run([1, 2, 4], [99, 0, 1], [2, 2]) == 11
    for i, steps, message in (
        (
            [0, 0, 3],
            [0, 0],
            r"test_evaluator.py:\d+: argument 'i' holds index 3, outside an axis of length 3",
        ),
        ([0, 0, 0], [[0, 0], [-1, 0]], "'steps' holds index -1"),
        ([0.0, 0, 0], [0, 0], "'i' is an index"),
    ):
        with pytest.raises(cc.CircuitError, match=message):
            run([1, 2, 4], i, steps)
    with pytest.raises(cc.CircuitError, match="index inputs"):
        cc.compile(run.circuit, tier="tape")


@pytest.mark.quick_one_in(5)
@pytest.mark.parametrize(
    ("ring", "tier"),
    [
        (cc.rings.Float64(), None),
        (cc.rings.Complex128(), "tensor"),
        (cc.rings.PrimeField(BABY_BEAR), None),
        (cc.rings.PrimeField(2**64 - 59), "tensor"),
        (cc.rings.Float32(), "interpreter"),
    ],
    ids=repr,
)
def test_a_call_from_an_njit_function(ring, tier):
    run = cc.compile(GRADIENT, ring, tier=tier)
    call = numba.njit(lambda x, v: run(x, v))
    v = np.array([1, 0, -2, 0, 3])[::2]
    for found, expected in zip(call(-2, v), run(-2, v), strict=True):
        assert np.asarray(found).tolist() == expected.tolist()
    with pytest.raises(cc.CircuitError, match="argument 'v'"):
        call(-2, v[:2])


def test_guards_survive_pickling_and_hold_in_njit_functions():
    circuit = cc.polynomialize(
        cc.trace(lambda x: cc.tanh(x), x=()), ranges={"x": (-1, 1)}, tolerance=1e-3
    ).circuit
    run = pickle.loads(pickle.dumps(cc.compile(circuit)))
    for call in (run, numba.njit(lambda x: run(x))):
        assert abs(call(0.5) - np.tanh(0.5)) < 1e-3
        with pytest.raises(cc.CircuitError, match="outside the range"):
            call(30.0)
    assert abs(cc.compile(circuit, guards=False)(30.0)) > 1


def test_njit_callers_see_faults_and_wrong_types():
    run = cc.compile(cc.trace(lambda x: 1 / x, x=()), cc.rings.PrimeField(7))
    call = numba.njit(lambda function, x: function(x))
    assert call(run, 3) == 5
    with pytest.raises(cc.CircuitError, match="division by zero"):
        call(run, 7)
    with pytest.raises(numba.TypingError, match="holds float64"):
        call(run, 3.5)

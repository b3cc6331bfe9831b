"""The tensor backend against the interpreter."""

import itertools

import numpy as np
import pytest
from ring_cases import UNARY_ANALYTIC

import circuitc as cc
from circuitc.backends.cpu import cache
from circuitc.backends.cpu.program import Program, evaluate_batch
from circuitc.backends.interpreter import interpret
from circuitc.backends.lanes import PART, Bundle, Mode
from circuitc.backends.tiers import make_lanes
from circuitc.ir import build
from circuitc.ir.errors import IndexRangeError, LimitError, NumericalError
from circuitc.ir.gates import GATES

nn, rings = cc.nn, cc.rings
RINGS = [rings.Float64(), rings.Complex128(), rings.Series(2), rings.Series(2, rings.Complex128())]


def gates(x):
    inside = 1 / (x * x + 2)  # in the domain of every gate but arccosh
    names = [name for name in UNARY_ANALYTIC if name in rings.Complex128().gates and not GATES[name].mixes]
    return cc.stack([cc.Tensor(build.gate(name, (inside + (name == "arccosh")).node)) for name in names])


def products(a, b, v):
    return a @ b, a @ v, v @ b, b.T @ a.T, v @ v, cc.einsum("i,j->ij", v, a[0]), (a * a).sum(0), a.sum()


def movement(x, i):
    picked = x[i]
    return (
        x.T.reshape(-1)[3:11],
        cc.concatenate([x[::-1], picked[0], cc.zeros((1, 5))]) * 2,
        x[i, i % 5],
        cc.where(i > 1, x[0, :3], 7),
        (i - 2) // -2 + i.sum(),
        x[0, 0] * i,
    )


def swapping_loop(x, xs):
    def step(carry, entry):
        a, b, c, count = carry
        return (b, a + entry * b, c.T, count + 1), (a, (c * count).sum(0), entry)

    return cc.scan(step, (x[0], x[1] * x[1], x, cc.asindex(0)), xs, reverse=True)


def nested_loops(w, xs):
    def outer(h, rows):
        h, inner = cc.scan(lambda h, row: (cc.tanh(w @ h + row), h.sum()), h, rows)
        return h * h, inner

    h, ys = cc.scan(outer, w[0], xs)
    return h.sum() + (ys * ys).sum()


def padded_sequence(table, w, tokens, length):
    x = nn.layer_norm(nn.embedding(tokens, table) + table[:6])
    x = x + nn.causal_attention(nn.linear(x, w), x, nn.gelu(x), heads=2, length=length)
    return nn.cross_entropy(nn.linear(x, table), tokens[::-1], length)


def masked_outputs(x, length):
    kept = cc.where(cc.arange(11)[:, None] < length, cc.exp(x), 0)
    return kept, kept + x, kept.T @ x, (kept * x).sum(1), kept.reshape(11, 3, 1)[2:], kept[:5].sum(0)


CASES = {
    "gates": lambda: cc.trace(gates, x=(3,)),
    "products": lambda: cc.trace(products, a=(13, 19), b=(19, 37), v=(19,)),
    "movement": lambda: cc.trace(movement, x=(4, 5), i=cc.Index((2, 3))),
    "movement gradient": lambda: cc.value_and_grad(
        cc.trace(lambda x, i: sum((y * y).sum() for y in movement(x, i)), x=(4, 5), i=cc.Index((2, 3)))
    ),
    "swapping loop": lambda: cc.trace(swapping_loop, x=(3, 3), xs=(5, 3)),
    "nested loops": lambda: cc.value_and_grad(cc.trace(nested_loops, w=(3, 3), xs=(2, 4, 3))),
    "padded sequence": lambda: cc.value_and_grad(
        cc.trace(padded_sequence, table=(7, 4), w=(4, 4), tokens=cc.Index(6), length=cc.Index())
    ),
    "masked outputs": lambda: cc.trace(masked_outputs, x=(11, 3), length=cc.Index()),
    "empty axes": lambda: cc.trace(lambda x, y: (x.sum(0) + y, x * 2, x.T @ x), x=(0, 3), y=(3,)),
}


def random_arguments(circuit, ring, seed=0, batch=()):
    generator = np.random.default_rng(seed)
    arguments = []
    for node in circuit.inputs:
        if node.control:
            arguments.append(np.asarray(generator.integers(1, 4, node.shape)))
            continue
        real, imaginary = generator.normal(0, 0.4, (2, *batch, *node.shape, *ring.element_shape))
        arguments.append(np.asarray(real + 0.1j * imaginary if ring.dtype.kind == "c" else real))
    return arguments


def assert_same(found, expected):
    assert [array.shape for array in found] == [array.shape for array in expected]
    for got, wanted in zip(found, expected):
        np.testing.assert_allclose(got, wanted, rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("ring", RINGS, ids=str)
@pytest.mark.parametrize("case", CASES)
def test_one_point_agrees_with_the_interpreter(case, ring):
    circuit = CASES[case]()
    arguments = random_arguments(circuit, ring)
    assert_same(Program(circuit, ring).evaluate(arguments), interpret(circuit, ring, arguments))


@pytest.mark.parametrize("ring", [RINGS[0], RINGS[2]], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_lanes_agree_with_the_interpreter(case, ring):
    circuit = CASES[case]()
    arguments = random_arguments(circuit, ring, batch=(11,))
    batched = [position == 0 for position in range(len(arguments))]
    arguments = [a if b or n.control else a[0] for a, b, n in zip(arguments, batched, circuit.inputs)]
    found = evaluate_batch(circuit, ring, arguments, batched, threads=2)
    for point in (0, 10):
        expected = interpret(circuit, ring, [arguments[0][point], *arguments[1:]])
        assert_same([array[point] for array in found], expected)


@pytest.mark.parametrize("level", ["x86-64-v2", "x86-64-v3"])
@pytest.mark.parametrize("case", ["products", "padded sequence"])
def test_narrower_processors_give_the_same_values(case, level, monkeypatch):
    monkeypatch.setenv("CIRCUITC_CPU", level)
    circuit, ring = CASES[case](), rings.Float64()
    try:
        program = Program(circuit, ring)
    except cc.CircuitError:
        pytest.skip(f"this processor cannot run {level}")
    assert "<8 x double>" not in program.llvm
    arguments = random_arguments(circuit, ring)
    assert_same(program.evaluate(arguments), interpret(circuit, ring, arguments))


@pytest.mark.parametrize("length", [-3, 0, 1, 8, 11, 40])
def test_any_length_gives_the_masked_result(length):
    circuit, ring = CASES["masked outputs"](), rings.Float64()
    arguments = [random_arguments(circuit, ring)[0], np.array(length)]
    assert_same(Program(circuit, ring).evaluate(arguments), interpret(circuit, ring, arguments))


def test_no_product_runs_over_the_padding():
    source = Program(CASES["padded sequence"](), rings.Float64()).source.splitlines()
    contractions = [
        before + line for before, line in itertools.pairwise(source) if "sum(" in line and " * " in line
    ]
    assert len(contractions) > 10
    assert all("b3[0]" in text for text in contractions)  # b3 is the length


def test_non_smooth_gates_and_their_gradients():
    def loss(x):
        return (nn.relu(x) + abs(x) * cc.maximum(x, x[::-1])).max(1).sum()

    circuit, ring = cc.value_and_grad(cc.trace(loss, x=(4, 11))), rings.Float64()
    arguments = random_arguments(circuit, ring)
    assert_same(Program(circuit, ring).evaluate(arguments), interpret(circuit, ring, arguments))


def test_large_products_go_to_blas():
    circuit = cc.trace(lambda a, b: (a @ b, a.T @ a, a @ a.T, b.T @ a.T), a=(170, 160), b=(160, 180))
    program = Program(circuit, rings.Float64())
    assert program.source.count("BLAS") == 4
    a, b = random_arguments(circuit, rings.Float64())
    assert_same(program.evaluate([a, b]), [a @ b, a.T @ a, a @ a.T, b.T @ a.T])


def test_cache_blocked_product():
    circuit, ring = cc.trace(nn.linear, x=(53, 300), weight=(61, 300)), rings.Series(3)
    arguments = random_arguments(circuit, ring, batch=(2,))
    found = evaluate_batch(circuit, ring, arguments, [True, True])
    assert_same([found[0][1]], interpret(circuit, ring, [array[1] for array in arguments]))


def polynomial_of_square(x):
    polynomial = cc.function(lambda x: (((x * 2 + 1) * x - 3) * x + x) * x * x)
    return polynomial(x * x) + 1


def updated_weights(w, xs):
    def step(w, x):
        return w - 0.1 * (x.T @ cc.tanh(x @ w)), None

    squared, _ = cc.scan(lambda w, _: (w @ w - w, None), w, length=2)
    return cc.scan(step, w, xs)[0], squared


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        *(CASES[name] for name in ("gates", "products", "padded sequence", "masked outputs")),
        lambda: cc.trace(polynomial_of_square, x=(131,)),
        lambda: cc.trace(lambda x: (x * x).reshape(-1)[::-1] + (x * x).sum(0)[1], x=(3, 64)),
        lambda: cc.trace(updated_weights, w=(5, 5), xs=(3, 2, 5)),
    ],
)
def test_directions_that_share_a_real_constant_term(make, is_complex):
    traced, mode = make(), Mode(3, is_complex)
    indices = {node: build.full(3, node) for node in traced.inputs if node.control}
    outputs = traced.apply([indices.get(node, node) for node in traced.inputs])
    circuit = cc.Circuit([node for node in traced.inputs if not node.control], outputs)
    generator = np.random.default_rng(0)
    inputs = [
        Bundle(
            generator.normal(0, 0.4, node.shape),
            generator.normal(0, 0.4, (2, node.size, mode.components, PART)),
        )
        for node in circuit.inputs
    ]
    found, expected = (make_lanes(circuit, mode, tier=tier).run(inputs) for tier in (None, "interpreter"))
    assert_same([array for bundle in found for array in bundle], [array for own in expected for array in own])


def test_a_long_polynomial_is_one_gate():
    assert "polynomial(" in Program(cc.trace(polynomial_of_square, x=(5,)), rings.Series(3)).source


def test_faults_become_errors():
    program = Program(cc.trace(lambda x, i: x[7 // i], x=(4,), i=cc.Index()), rings.Float64())
    assert program.evaluate([np.arange(4.0), np.array(2)]) == [3.0]
    for index, error in [(1, IndexRangeError), (-1, IndexRangeError), (0, NumericalError)]:
        with pytest.raises(error):
            program.evaluate([np.arange(4.0), np.array(index)])


def test_a_circuit_too_large_for_memory_is_refused():
    with pytest.raises(LimitError, match="GiB"):
        Program(cc.trace(lambda x: x[:, None] * x, x=(10**7,)), rings.Float64())


def test_the_cache_serves_new_data_and_rebuilds_damaged_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("CIRCUITC_CACHE", str(tmp_path))

    def scaled(factors):
        circuit = cc.trace(lambda x: x * np.array(factors), x=(2,))
        return Program(circuit, rings.Float64()).evaluate([np.ones(2)])[0].tolist()

    assert scaled([2.0, 3.0]) == [2, 3]
    (entry,) = cache.folder().iterdir()
    good = entry.read_bytes()
    assert scaled([4.0, 5.0]) == [4, 5]
    assert list(cache.folder().iterdir()) == [entry]
    for damaged in (good[:100], good[:-9] + b"123456789", b""):
        entry.write_bytes(damaged)
        assert scaled([6.0, 7.0]) == [6, 7]
        assert entry.read_bytes() == good


def test_a_wide_product_with_a_sum_fused_on():
    run = cc.compile(cc.trace(lambda a, b, x: a @ b + x, a=(170, 170), b=(170, 170), x=()))
    assert_same(
        [run(np.eye(170), np.eye(170), np.arange(3.0))], [np.eye(170) + np.arange(3.0)[:, None, None]]
    )

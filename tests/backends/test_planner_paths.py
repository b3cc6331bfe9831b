"""Random circuits with every size threshold lowered, so that small tensors take the paths of large ones.

The arena starts full of NaN, so a kernel that reads what nothing wrote spoils the result.
"""

import numpy as np
import pytest
from random_circuits import random_point, tensor_circuit
from ring_cases import assert_agree, random_elements

import circuitc as cc
from circuitc.backends.cpu import blas, frame, jit, lanes, program, tiling
from circuitc.backends.cpu.program import Program
from circuitc.backends.interpreter import interpret
from circuitc.backends.kernels import lower, plan, schedule
from circuitc.backends.kernels.facts import UNIFORM, VARYING
from circuitc.backends.lanes import Bundle, Mode
from circuitc.backends.memory import aligned_empty
from circuitc.backends.rings.complexes import Complexified
from circuitc.backends.status import PROGRESS, new_status
from circuitc.backends.tiers import make_lanes
from circuitc.ir.errors import CompilerError
from circuitc.models import microgpt

THRESHOLDS = [
    (lower, "SHORTEST_WIDE_SIDE", 2),
    (lower, "FEWEST_WIDE_PRODUCTS", 1),
    (plan, "_ALIASING_BYTES", 32),
    (plan, "_PLANE_GAP", 1),
    (plan, "_FEWEST_READS", 2),
    (plan, "_FEWEST_SHARED", 1),
    (blas, "_LONGEST_CALL", 16),
    (tiling, "_FEWEST_BLOCKED_TERMS", 2),
    (schedule, "MAX_FUSED_NODES", 4),
    (tiling, "_BLOCK_SHARE", 2**-14),
    (tiling, "_NEAR_BLOCK_BYTES", 32),
    (frame, "_LONG_KERNEL", 1),
    (frame, "_LONG_TURN", 1),
]


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch, tmp_path):
    def full_of_nan(shape, dtype):
        arena = aligned_empty(shape, dtype)
        arena[...] = 255
        return arena

    monkeypatch.setenv("CIRCUITC_CACHE", str(tmp_path))  # the cache does not know of the thresholds
    monkeypatch.setattr(program, "aligned_empty", full_of_nan)
    monkeypatch.setattr(program, "cached_program", Program)
    for module, name, value in THRESHOLDS:
        monkeypatch.setattr(module, name, value)


def with_products(seed):
    """A random circuit that feeds matrix products, some with a sum fused on."""
    inner = tensor_circuit(seed, steps=4, analytic=True, indices=True)

    def layers(x, v, m, i, w):
        total, vector = cc.call(inner, x, v, m, i)
        hidden = cc.tanh((m * vector) @ w + total)
        batched = cc.einsum("bij,bkj->bik", cc.stack([hidden, w]), cc.stack([w, w * w]))
        return ((m.T @ m + x) * (hidden @ w.T - m @ m) + batched).sum()

    return cc.value_and_grad(cc.trace(layers, x=(), v=(3,), m=(3, 3), i=cc.Index(3), w=(3, 8)))


@pytest.mark.quick_one_in(3)
@pytest.mark.parametrize("seed", range(8))
def test_random_circuits_on_every_path(seed):
    circuit = with_products(seed)
    ring = [cc.rings.Float64(), cc.rings.Series(2)][seed % 2]
    generator = np.random.default_rng(seed)
    point = [
        value if node.control else generator.uniform(-1, 1, node.shape + ring.element_shape)
        for node, value in zip(circuit.inputs, random_point(circuit, seed))
    ]
    expected = interpret(circuit, ring, point)
    varies = seed // 2 % 3  # one of x, v and m has a batch, and the products of the others are shared
    batch = [np.stack([value / 2, value]) if n == varies else value for n, value in enumerate(point)]
    in_lanes = program.evaluate_batch(circuit, ring, batch, [n == varies for n in range(5)])
    for alone, together, wanted in zip(Program(circuit, ring).evaluate(point), in_lanes, expected):
        np.testing.assert_allclose([alone, together[1]], [wanted, wanted], 1e-9, 1e-10, equal_nan=False)


def convolutions(image, kernel, other):
    hidden = cc.tanh(cc.nn.conv2d(image, kernel, padding=1))
    pooled = cc.nn.max_pool2d(hidden, 3, stride=2, padding=1) + cc.nn.avg_pool2d(hidden, (3, 2), 2, (1, 0))
    return (cc.nn.conv2d(hidden, other, stride=2, dilation=(2, 1)) ** 2).sum() + (pooled * pooled).sum()


@pytest.mark.parametrize(
    "ring",
    [cc.rings.Float32(), cc.rings.Complex128(), cc.rings.Series(2), cc.rings.Series(1, Complexified(True))],
    ids=str,
)
def test_windows_and_wide_products_in_every_ring(ring):
    circuits = [cc.trace(lambda a, b: (a @ b, a[0].T @ a[0], b.T @ a[1].T), a=(2, 9, 5), b=(5, 7))]
    if "max" in ring.gates:
        circuits += [
            cc.value_and_grad(
                cc.trace(convolutions, image=(3, 5, 6, 4), kernel=(8, 3, 3, 4), other=(16, 2, 2, 8))
            )
        ]
        assert "+= total" in Program(circuits[1], ring).source
    assert Program(circuits[0], ring).source.count("BLAS") == 3
    generator, tolerance = np.random.default_rng(0), 1e-3 if ring.word == "float" else 1e-10
    for circuit in circuits:
        point = [generator.normal(0, 0.2, (*node.shape, *ring.element_shape, 2)) for node in circuit.inputs]
        point = [
            (own @ [1, 1j] if ring.dtype.kind == "c" else own[..., 0]).astype(ring.dtype) for own in point
        ]
        for own in point if ring.element_shape else ():
            own[..., 0] = own[..., 0].real
        for found, wanted in zip(Program(circuit, ring).evaluate(point), interpret(circuit, ring, point)):
            np.testing.assert_allclose(found, wanted, tolerance, tolerance, equal_nan=False)


@pytest.mark.parametrize("mode", [Mode(3), Mode(2, True), Mode(3, True), Mode(6, True)], ids=str)
def test_series_that_share_their_constant_term_agree_with_the_interpreter(mode):
    """The constant term has a kernel of its own, and long series meet each way of saving registers."""

    def step(x, w, v):
        hidden = x @ w.T
        return hidden @ v, w - 0.5 * (hidden.T @ x), v - hidden.T @ (x @ w.T)[:, :1]

    circuit, generator = cc.trace(step, x=(5, 7), w=(13, 7), v=(13, 2)), np.random.default_rng(0)
    inputs = [
        Bundle(generator.normal(size=node.shape), generator.normal(size=(1, node.size, mode.components, 4)))
        for node in circuit.inputs
    ]
    inputs[0] = Bundle(inputs[0].shared)
    runner = make_lanes(circuit, mode)
    runner._widest = 4
    assert runner.program(inputs).source.count("constant term from") >= 3
    for found, wanted in zip(runner.run(inputs), make_lanes(circuit, mode, tier="interpreter").run(inputs)):
        np.testing.assert_allclose(found.shared, wanted.shared, 1e-12, 1e-11, equal_nan=False)
        np.testing.assert_allclose(found.own, wanted.own, 1e-12, 1e-11, equal_nan=False)


@pytest.mark.parametrize("ring", [cc.rings.Float32(), cc.rings.Series(2)], ids=str)
@pytest.mark.parametrize("shape", [(2, 16, 32), (2, 19, 27)])
def test_a_transpose_turns_whole_squares_in_registers(shape, ring):
    compiled = Program(cc.trace(lambda x: x.transpose(0, 2, 1), x=shape), ring)
    point = np.random.default_rng(0).normal(size=(*shape, *ring.element_shape)).astype(ring.dtype)
    assert "shufflevector" in compiled.llvm
    np.testing.assert_array_equal(compiled.evaluate([point])[0], point.swapaxes(1, 2))


@pytest.mark.parametrize("is_shared", [False, True])
def test_the_size_of_the_cache_chooses_the_lanes_and_leaves_the_series_alone(monkeypatch, is_shared):
    mode, found = Mode(3, True), {}
    directions = np.random.default_rng(0).normal(size=(8, 3, 2)) @ [1, 1j]
    for size in (0, 750_000):
        own = program.host()._replace(cache_bytes=0 if is_shared else size)
        monkeypatch.setattr(lanes, "host", lambda own=own: own)
        monkeypatch.setattr(lanes, "_SHARED_CACHE_BYTES", size if is_shared else 0)
        driver, status = microgpt.learner(["anna", "christopher", "al"]).training.driver, new_status()
        found[size] = driver.part(mode, directions, 0, status), driver.turns(0, mode)
        assert status[PROGRESS] == driver.turns(0, mode)
    np.testing.assert_allclose(found[0][0], found[750_000][0], 1e-9, 1e-13)
    if program.lanes_for(mode.ring()) >= 4:
        assert found[0][1] < found[750_000][1] == 8 * 3


@pytest.mark.parametrize("ring", [Complexified(False), cc.rings.Series(2, Complexified(False))], ids=str)
def test_the_totals_of_either_maker_agree_with_the_interpreter(monkeypatch, tmp_path, ring):
    """A processor takes only one of the two forms, so the other would go untested on it."""
    monkeypatch.setattr(lower, "FEWEST_WIDE_PRODUCTS", 2**30)
    circuit, native, texts = cc.trace(lambda a, b: a @ b, a=(5, 11), b=(11, 19)), program.host(), set()
    point = [random_elements(ring, node.shape, np.random.default_rng(node.size)) for node in circuit.inputs]
    for cpu in ("znver3", "icelake-server"):
        monkeypatch.setattr(program, "host", lambda cpu=cpu: native._replace(cpu=cpu))
        monkeypatch.setenv("CIRCUITC_CACHE", str(tmp_path / cpu))  # its keys name the real processor
        compiled = Program(circuit, ring)
        texts.add(compiled.llvm)
        assert_agree(ring, compiled.evaluate(point)[0], interpret(circuit, ring, point)[0])
    assert len(texts) == 2


def test_the_lowered_thresholds_reach_blas():
    facts = [(VARYING,), *[(UNIFORM,)] * 4]
    assert "BLAS" in Program(with_products(0), cc.rings.Float64(), 4, facts).source


def test_a_failure_of_the_compiler_owns_up_and_names_the_line(monkeypatch):
    def product(a):
        return a @ a

    monkeypatch.setitem(plan.RULES, "contract", lambda block, node: {}[node])
    with pytest.raises(
        CompilerError, match=rf"py:{product.__code__.co_firstlineno + 1}: .*fault in circuitc"
    ):
        Program(cc.trace(product, a=(5, 5)), cc.rings.Float64())
    monkeypatch.setattr(jit, "machine_code", lambda *arguments: [][0])
    with pytest.raises(CompilerError, match=r"test_planner_paths.py:\d+: .*fault in circuitc"):
        Program(cc.trace(lambda a: a + a, a=(5, 5)), cc.rings.Float64())

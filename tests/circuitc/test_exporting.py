import ast
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from exported import CFault, built, needs_gcc

import circuitc as cc
from circuitc import rings
from circuitc.cli.main import main
from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit

LANGUAGES = ["numba", "c"]
HOSTILE = "x\"\"\"*/ ??/\n#include <evil> {0} %s \\ ''' é 😀 \ud800 /*"


def module_of(circuit, ring=None):
    names = {}
    exec(cc.export(circuit, "numba", ring), names)
    return names


def recurrence(length):
    def run(w, x, i):
        return cc.scan(lambda h, _: (cc.tanh(w @ h + np.arange(3) / 4), None), x, length=length)[0][i + 1], i

    return cc.trace(run, w=(3, 3), x=(3,), i=cc.Index(()))


ALONE = """
import sys
sys.modules["circuitc"] = None  # importing it now fails
import numba, numpy as np, pytest
import exported_module as m

w = np.eye(3, dtype=int)
value, index = m.evaluate(w, [1, 2, 3], i=0)

@numba.njit
def from_numba(w, x):
    value, index = np.empty(1), np.empty(1, np.int64)
    fault = m.evaluate_into(w.ravel(), x, np.zeros(1, np.int64), value, index, *m.scratch())
    return fault, value[0]

assert from_numba(np.eye(3), np.array([1.0, 2, 3])) == (0, value)
with pytest.raises(numba.TypingError, match="contiguous"):
    from_numba(np.eye(3), np.arange(6.0)[::2])
for error, message, arguments in [
    (IndexError, "outside its axis", (w, w[0], 2)),
    (ValueError, r"'x' should have shape .3,.", (w, w, 0)),
    (TypeError, "'i' should hold int64", (w, w[0], 0.5)),
    (TypeError, "'x' should hold float64", (w, w[0] * 1j, 0)),
    (TypeError, "takes each of", (w, w[0])),
]:
    with pytest.raises(error, match=message):
        m.evaluate(*arguments)
print(float(value), int(index))
"""


def test_the_numba_module_runs_where_circuitc_cannot_be_imported(tmp_path):
    circuit = recurrence(5)
    (tmp_path / "exported_module.py").write_text(cc.export(circuit, "numba"), encoding="ascii")
    result = subprocess.run([sys.executable, "-c", ALONE], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    expected = cc.compile(circuit, tier="interpreter")(np.eye(3), [1, 2, 3], 0)
    np.testing.assert_allclose(np.array(result.stdout.split(), float), expected, rtol=1e-14)


@pytest.mark.parametrize("language", LANGUAGES)
def test_loops_stay_rolled(language):
    short, long = (cc.export(recurrence(length), language) for length in (5, 10**6))
    assert long == short.replace("range(0, 5)", "range(0, 1000000)").replace("< 5;", "< 1000000;")
    assert "alloc(" not in long


def test_a_numba_module_over_a_field_and_over_complex_series():
    circuit = cc.trace(lambda x, y: x * y + 1 / x, x=(), y=(2,))
    for ring, point in [
        (rings.PrimeField(2013265921), (-3, [10**30, 5])),
        (rings.Series(1, rings.Complex128()), ([2, 1j], [[1, 0], [3j, 2]])),
    ]:
        found, expected = module_of(circuit, ring)["evaluate"](*point), cc.compile(circuit, ring)(*point)
        np.testing.assert_allclose(found, expected, rtol=1e-15, strict=True)


@needs_gcc
def test_c_refuses_a_residue_that_is_not_reduced():
    run = built(cc.trace(lambda x: x * x, x=(2,)), rings.PrimeField(7))
    assert run([6, 3]).tolist() == [1, 2]
    with pytest.raises(CFault, match="4"):
        run([0, 7])


@pytest.fixture(scope="module")
def guarded():
    def two_steps(x, y):
        return cc.scan(lambda c, _: (cc.sin(c) / 2, None), y, length=2)[0] + cc.exp(x).sum()

    circuit, ranges = cc.trace(two_steps, x=(2,), y=()), {"x": (-1, 1), "y": (-2, 2)}
    return cc.polynomialize(circuit, ranges=ranges, tolerance=1e-4).circuit


@needs_gcc
@pytest.mark.parametrize(
    "ring", [rings.Float64(), rings.Float32(), rings.Series(1, rings.Complex128())], ids=str
)
def test_guards_in_c(guarded, ring):
    def point(x, y):
        higher = 50 * np.arange(2) if ring.element_shape else 0  # only constant terms are checked
        return [(ring.constants(np.array(value)) + higher).astype(ring.dtype) for value in (x, y)]

    run, inside = built(guarded, ring), point([0.5, -1], 1.5)
    np.testing.assert_allclose(run(*inside), cc.compile(guarded, ring)(*inside), rtol=1e-6)
    for x, y in [([0, 1.5], 0), ([0, 0], -3), ([np.nan, 0], 0)]:
        with pytest.raises(CFault, match="3"):
            run(*point(x, y))


def test_guards_in_numba(guarded):
    evaluate = module_of(guarded)["evaluate"]
    assert evaluate([0.5, -1], 1.5) == pytest.approx(cc.compile(guarded)([0.5, -1], 1.5), rel=1e-14)
    for point, gate in [(([0, 1.5], 0), "exp"), (([0, 0], -3), "sin")]:
        with pytest.raises(ValueError, match=f"polynomial for {gate} on"):
            evaluate(*point)


def test_names_stay_data():
    x = build.input_(HOSTILE)
    circuit = Circuit([x], [build.mul(x, x)], HOSTILE)
    assert module_of(circuit)["evaluate"](**{HOSTILE: 3}) == 9
    tree = ast.parse(cc.export(circuit, "numba"))
    assert [node.value for node in ast.walk(tree) if "evil" in str(getattr(node, "value", ""))] == [HOSTILE]
    assert "evil" not in cc.export(circuit, "c").partition("*/")[2]


@needs_gcc
def test_c_compiles_whatever_the_names():
    x = build.input_(HOSTILE)
    assert built(Circuit([x], [build.mul(x, x)], HOSTILE))(3) == 9


@dataclass(frozen=True)
class Tropical(rings.Ring):
    intrinsic: str = "minimum"

    def constant(self, value):
        return np.array(np.inf if value == 0 else 0.0)

    def add(self, left, right):
        return np.minimum(left, right)

    def mul(self, left, right):
        return left + right

    def arithmetic(self, builder):
        return TropicalArithmetic(self, builder)


class TropicalArithmetic(rings.WordArithmetic):
    def add_words(self, left, right):
        return self.builder.intrinsic(self.ring.intrinsic, left, right)

    def mul_words(self, left, right):
        return self.builder.binary("fadd", left, right)


@needs_gcc
def test_a_ring_of_ones_own():
    roads = [[0, 7, 1, np.inf], [7, 0, 2, 1], [1, 2, 0, 9], [np.inf, 1, 9, 0]]
    paths = cc.trace(lambda a: a @ a @ a, a=(4, 4))
    for run in (built(paths, Tropical()), cc.compile(paths, Tropical(), tier="numba")):
        assert run(roads)[0].tolist() == [0, 3, 1, 4]


@pytest.mark.parametrize("language", LANGUAGES)
def test_what_a_language_lacks_is_named(language):
    square = cc.trace(lambda x: x * x + x, x=())
    for ring, message in [
        (rings.Interval(), r"has no Interval\(\); cc.compile with no tier"),
        (rings.Series(2, rings.Rationals()), r"has no Rationals\(\); cc.compile with no tier"),
        (rings.PrimeField(2**127 - 1), r"has no PrimeField\(1701"),
        (Tropical("minimumnum"), r'has no function minimumnum; .*tier="tensor"'),
        ("float64", "the ring should be an object"),
    ]:
        with pytest.raises(cc.CircuitError, match=message):
            cc.export(square, language, ring)
    with pytest.raises(cc.CircuitError, match=r"test_exporting.py:\d+: PrimeField\(7\) has no exp"):
        cc.export(cc.trace(lambda x: cc.exp(x), x=()), language, rings.PrimeField(7))
    with pytest.raises(cc.CircuitError, match="no export to 'rust'; choose one of numba, c"):
        cc.export(square, "rust")
    with pytest.raises(cc.CircuitError, match="takes a circuit"):
        cc.export(cc.exp, language)


def test_a_circuit_too_large_is_refused_with_its_size():
    huge = cc.trace(lambda x: x * x + 1, x=())
    for _ in range(40):
        huge = Circuit(huge.inputs, nested.call(huge, nested.call(huge, huge.inputs)))
    for language in LANGUAGES:
        with pytest.raises(cc.CircuitError, match=r"about [\d,]{17,} operations .* the limit is"):
            cc.export(huge, language)
    for tier in ("numba", "jax"):
        with pytest.raises(cc.CircuitError, match=r"[\d,]{17,} (operations|nodes)"):
            cc.compile(huge, tier=tier)
    with pytest.raises(cc.CircuitError, match=r"Series\(degree=500.* takes about"):
        cc.export(cc.trace(cc.exp, x=()), "c", rings.Series(500))
    with pytest.raises(cc.CircuitError, match="holds 2,000,001 constants"):
        cc.export(cc.trace(lambda x: x * np.arange(2_000_001.0), x=()), "c")


def test_the_command(tmp_path, capsys):
    circuit, file = cc.trace(lambda x: x * x + 1, x=()), tmp_path / "f.circuit"
    file.write_text(str(circuit))
    assert main(["export", str(file), "-o", str(tmp_path / "f.c"), "--prime", "7", "--series", "2"]) == 0
    assert (tmp_path / "f.c").read_text() == cc.export(circuit, "c", rings.Series(2, rings.PrimeField(7)))
    assert main(["export", str(file), "--to", "numba"]) == 0
    assert capsys.readouterr().out == cc.export(circuit, "numba")
    for words, message in [
        ([], "say which language"),
        (["--to", "c", "-o", str(file)], "is the circuit itself"),
        (["--ring", "interval", "-o", str(tmp_path / "f.c")], "has no Interval"),
    ]:
        assert main(["export", str(file), *words]) == 1
        assert message in capsys.readouterr().err
    assert cc.parse(file.read_text()) == circuit
    assert "circuit_evaluate" in (tmp_path / "f.c").read_text()

import math
import random
import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_circuits import evaluate, flat_circuit, tensor_circuit

import circuitc as cc
from circuitc.ir import build
from circuitc.ir.errors import FormatError
from circuitc.ir.ops import OPS

TEXT = """\
circuitc 1

circuit f(x, v: [3]) {
  %0: [3] = mul(v, v)
  %1 = sum(%0, axes=[0])
  %2 = mul(%1, x)
  %3 = add(%2, -1/2)
  return %3
}
"""


def test_version_1_is_written_and_read():
    def f(x, v):
        return (v * v).sum() * x + Fraction(-1, 2)

    assert str(cc.trace(f, x=(), v=(3,))) == TEXT
    assert cc.parse(TEXT) == cc.trace(f, x=(), v=(3,))


def test_text_as_people_write_it():
    text = "\ufeff# squares\r\ncircuitc 1\r\ncircuit f( x ){ # x\r\n\tx2=mul(x,x,)\r\n return x2 , 2\r\n}"
    assert evaluate(cc.parse(text), 3) == [9, 2]


@pytest.mark.parametrize("seed", range(25))
def test_random_circuits_come_back_exactly(seed):
    tensors = tensor_circuit(seed, analytic=True, nonsmooth=True, indices=seed % 2)
    for circuit in flat_circuit(seed), tensors, cc.value_and_grad(tensors.with_outputs(tensors.outputs[:1])):
        assert cc.parse(str(circuit)) == circuit


def test_constants_come_back_exactly():
    numbers = [0, 1, 1.0, -0.0, 5e-324, 1e300, math.inf, -math.inf, math.nan, Fraction(-1, 3), 2**64, 1j]
    arrays = [
        np.array([0.1, -math.nan, math.nan, -0.0]),
        np.array([[complex(-0.0, -0.0)], [complex(math.inf, -1e-9)]]),
        np.array([2**70, Fraction(2), Fraction(1, 3), 0.5], object),
        np.zeros((0, 2)),
    ]
    constants = [*map(build.const, [*numbers, -(7**9000)]), *map(build.table, arrays), build.const(-3, True)]
    circuit = cc.Circuit([], constants)
    assert cc.parse(str(circuit)) == circuit


@given(st.lists(st.text(max_size=4), unique=True, min_size=1))
@settings(max_examples=100)
def test_any_name_comes_back(names):
    unusual = ["1", "1.5", "%0", "inf", "index", "return", "a b", "α", '"', "#", "a\nb", "\ud800", "j", "w.0"]
    inputs = [build.input_(name) for name in dict.fromkeys(names + unusual)]
    constants = map(build.const, [1, 1.5, math.inf])
    circuit = cc.Circuit(inputs, [*inputs, *map(build.neg, inputs), *constants], names[0])
    assert cc.parse(str(circuit).encode().decode()) == circuit


def test_a_deep_chain():
    circuit = cc.trace(lambda x, y: sum([y] * 50_000, x), x=(), y=())
    assert cc.parse(str(circuit)) == circuit


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("circuitc 1", "circuitc 3", "line 1: .*version '3'"),
        ("circuitc 1", "digraph {", "line 1: this is not a circuit"),
        ("mul(v, v)", "mul(v, x)", "line 4: operands have shapes"),
        ("mul(v, v)", "mul(v)", "line 4: mul takes 2 operands"),
        ("mul(v, v)", "zeta(v, v)", "line 4: there is no op 'zeta'"),
        ("%0: [3]", "%0: [4]", "line 4: .*not what is declared"),
        ("axes=[0]", "axes=0", "line 5: the axes of sum must be a list"),
        ("%2 =", "%1 =", "line 6: '%1' is defined twice"),
        ("(%1, x)", "(%3, x)", "line 6: '%3' is neither a number nor defined above"),
        ("-1/2", "1/0", "line 7: '1/0'"),
        ("-1/2", "1e999", "line 7: .*too large"),
        ("-1/2", "__import__('os')", "line 7"),
        ("}\n", "", "line 8: the text ends before '}'"),
        ("}\n", "}\n}", "line 10: expected nothing after"),
    ],
)
def test_mistakes_name_their_line(old, new, message):
    with pytest.raises(FormatError, match=message):
        cc.parse(TEXT.replace(old, new))


def test_endless_nesting_is_refused():
    bodies = [
        f"body @{n + 1} f() {{\n%0 = call(body=@{n})\n%1 = output(%0, position=0)\nreturn %1\n}}"
        for n in range(99)
    ]
    with pytest.raises(FormatError, match="nested more than 50"):
        cc.parse("\n".join(["circuitc 1\nbody @0 f() {\nreturn 1\n}", *bodies]))


@pytest.mark.parametrize("seed", range(10))
def test_damaged_text_parses_or_names_a_line(seed):
    rng = random.Random(seed)
    pieces = re.findall(r"[\w%@.]+|\s+|.", str(tensor_circuit(seed, 3, True, True, indices=True)))
    junk = [
        *OPS,
        *'()[]{},=:"#\n\0',
        "-1",
        "0",
        "1.5",
        "1j",
        "9" * 30,
        "9" * 5000,
        "true",
        "[]",
        "object",
        "",
    ]
    refused = 0
    for _ in range(400):
        damaged = list(pieces)
        for _ in range(rng.choice([1, 1, 2])):
            damaged[rng.randrange(len(damaged))] = rng.choice(rng.choice([junk, pieces]))
        try:
            circuit = cc.parse("".join(damaged))
        except FormatError as error:
            assert re.match(r"line \d+: ", str(error))
            refused += 1
        else:
            cc.verify(circuit)
            assert cc.parse(str(circuit)) == circuit
    assert 0 < refused < 400

import itertools
from xml.etree import ElementTree

import pytest
from random_circuits import flat_circuit, tensor_circuit

import circuitc as cc
from circuitc.ir import build
from circuitc.ir.errors import LimitError

SVG = "{http://www.w3.org/2000/svg}"


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter(f"{SVG}text")]


@pytest.mark.parametrize("seed", range(8))
def test_boxes_lie_in_their_panel_and_never_overlap(seed):
    circuit = tensor_circuit(seed, analytic=True, indices=True) if seed % 2 else flat_circuit(seed)
    for panel in ElementTree.fromstring(circuit._repr_svg_()):
        frame, *boxes = (
            [float(rect.get(name)) for name in ("x", "y", "width", "height")]
            for rect in panel.iter(f"{SVG}rect")
        )
        assert all(0 < x < x + w < frame[2] and 0 < y < y + h < frame[3] for x, y, w, h in boxes)
        for (x, y, w, h), (u, v, s, t) in itertools.combinations(boxes, 2):
            assert x + w < u or u + s < x or y + h < v or v + t < y


def test_dot_has_an_edge_for_each_operand_and_output():
    circuit = flat_circuit(0)
    assert circuit.to_dot().count("->") == sum(len(n.operands) for n in circuit.nodes) + len(circuit.outputs)


def test_loops_and_large_functions_are_folded():
    @cc.function
    def large(x):
        return sum([x] * 1000)

    def step(carry, _):
        return cc.tanh(large(carry)), None

    shown = texts(cc.trace(lambda x: cc.scan(step, x, length=10**6)[0], x=()).to_svg())
    assert {"scan step × 1,000,000", "1,000 gates", "tanh", "call large", "999 gates"} <= set(shown)
    assert "+" not in shown


def test_names_stay_text():
    name = '<b>"&amp;\\N\0'
    circuit = cc.Circuit([build.input_(name)], [build.neg(build.input_(name))], name)
    assert texts(circuit.to_svg()).count('<b>"&amp;\\N\\x00') == 2
    assert circuit.to_dot().count(r'label="<b>\"&amp;amp;\\N\\x00"') == 2


def test_too_large_is_refused_with_the_size_and_an_alternative():
    circuit = cc.trace(lambda x: sum([x] * 1000), x=())
    for draw in circuit.to_svg, circuit.to_dot:
        with pytest.raises(LimitError, match=r"1,001 nodes.*300.*cc.function"):
            draw()
    assert circuit._repr_svg_() is None

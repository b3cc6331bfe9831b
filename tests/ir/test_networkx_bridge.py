import networkx as nx
import pytest
from random_circuits import evaluate, flat_circuit, tensor_circuit

import circuitc as cc


def handmade():
    graph = nx.DiGraph([("x", "product"), ("y", "product"), ("three", "product")])
    graph.add_edge("product", "difference", position=1)
    graph.add_edge("y", "difference", position=0)
    nx.set_node_attributes(
        graph, {"product": {"op": "mul"}, "difference": {"op": "sub"}, "three": {"value": 3}}
    )
    return graph


@pytest.mark.parametrize("seed", range(10))
def test_circuits_come_back_exactly(seed):
    for circuit in flat_circuit(seed), tensor_circuit(seed, analytic=True, nonsmooth=True, indices=True):
        assert cc.from_networkx(circuit.to_networkx()) == circuit


def test_the_longest_path_is_the_depth():
    assert nx.dag_longest_path_length(flat_circuit(0).to_networkx()) == flat_circuit(0).stats().depth


def test_a_handmade_graph():
    assert evaluate(cc.from_networkx(handmade()), 2, 5) == [5 - 30]
    assert evaluate(cc.from_networkx(handmade(), ["y", "x"], ["product", "x"]), 5, 2) == [30, 2]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g: g.add_edge("difference", "x"), "'x' → 'product' → 'difference' → 'x'"),
        (lambda g: g.add_node("product", op="times"), "node 'product': there is no op 'times'"),
        (lambda g: g.nodes["product"].clear(), "node 'product': .*needs an op"),
        (lambda g: g.edges["y", "difference"].clear(), "order of operands matters"),
        (lambda g: g.add_node("three", value="3"), "must be a number"),
        (lambda g: g.add_node("x", shape=(2,)), "node 'product': operands have shapes"),
        (lambda g: g.add_node("x", name="y"), "two inputs of one name"),
        (lambda g: g.graph.update(outputs=["z"]), "'z' is listed in outputs"),
        (lambda g: g.graph.update(inputs=["x"]), "read 'y'"),
        (lambda g: g.graph.update(circuitc=2), "version 2"),
    ],
)
def test_bad_graphs_are_explained(damage, message):
    graph = handmade()
    damage(graph)
    with pytest.raises(cc.CircuitError, match=message):
        cc.from_networkx(graph)

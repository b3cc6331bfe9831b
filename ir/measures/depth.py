"""The longest chain of gates, and of products.

A body's depths are linear in its inputs' depths in the (max, +) semiring, so a body is a matrix
there, and a loop is a power of that matrix.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circuitc.ir.circuit import Circuit
from circuitc.ir.measures.gates import ARITHMETIC, COSTS, WITH_BODY, varying_indices
from circuitc.ir.node import Node
from circuitc.ir.ops import NESTED, Loop
from circuitc.ir.smooth_softmax import body_of


def depth(circuit: Circuit, products_only: bool = False) -> int:
    """At least the depth of the flat circuit: a tensor counts as deep as its deepest entry."""

    def walk(current: Circuit, arguments: Sequence[Any], zero: Any, deeper: Callable, vary: bool) -> list:
        """Depths are numbers, or in a body rows: the distance from each input and from a constant."""
        readers = varying_indices(current, vary)
        depths: dict[Node, Any] = dict(zip(current.inputs, arguments))
        for node in current.nodes:
            op, operands = node.op, node.operands
            if not operands or node.control:
                depths.setdefault(node, zero)
            elif op in ARITHMETIC:
                deepest = deeper(depths[operands[0]], depths[operands[-1]])
                if op == "select":
                    deepest = deeper(deepest, depths[operands[1]])
                depths[node] = deepest + 1 if op in ("mul", "div") or not products_only else deepest
            elif op == "output":
                depths[node] = depths[operands[0]][node.attrs.position]
            elif op in WITH_BODY:
                matrix = transfer(body_of(node), node in readers)
                matrix = _repeated(matrix, node.attrs) if op == "scan" else matrix
                before = np.array([*(depths[operand] for operand in operands), zero], float)
                after = _product(matrix, before.reshape(len(before), -1)).reshape(-1, *before.shape[1:])
                depths[node] = after if op in NESTED else after[0]
            else:
                own = op == "contract" if products_only else COSTS[op](node, node in readers).depth
                depths[node] = functools.reduce(deeper, [depths[operand] for operand in operands]) + own
        return [depths[node] for node in current.outputs]

    @functools.cache
    def transfer(body: Circuit, vary: bool) -> np.ndarray:
        units = _identity(len(body.inputs) + 1)
        return np.reshape(walk(body, list(units[:-1]), units[-1], np.maximum, vary), (-1, len(units)))

    return int(max(walk(circuit, [0] * len(circuit.inputs), 0, max, True), default=0))


def _identity(size: int) -> np.ndarray:
    return np.where(np.eye(size, dtype=bool), 0.0, -np.inf)


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.reshape([(row[:, None] + right).max(axis=0) for row in left], (len(left), right.shape[1]))


def _repeated(body: np.ndarray, loop: Loop) -> np.ndarray:
    """The matrix of a whole loop. Stacked results take the deepest of all steps."""
    units = _identity(body.shape[1])
    step = np.concatenate([body[: loop.carries], units[loop.carries :]])
    stacked = _product(body[loop.carries :], _power(np.maximum(step, units), max(loop.length - 1, 0)))
    return np.concatenate([_power(step, loop.length)[: loop.carries], stacked])


def _power(matrix: np.ndarray, exponent: int) -> np.ndarray:
    result = _identity(len(matrix))
    for bit in bin(exponent)[2:]:
        result = _product(result, result)
        result = _product(result, matrix) if bit == "1" else result
    return result

"""Calls that are known to solve a linear system.

Such a call means its body, an elimination, like any other. Knowing what it does gives it a derivative that
keeps no steps, and lets a target hand it to LAPACK.
"""

import functools

from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node

NAME = "linalg.solve"  # no traced function can have this name


@functools.lru_cache(maxsize=64)
def is_solve(body: Circuit) -> bool:
    """Whether the body takes (matrices, right-hand sides) to the solutions. A pass may have changed it."""
    if body.name != NAME or len(body.inputs) != 2 or len(body.outputs) != 1:
        return False
    matrix, sides = body.inputs
    is_system = matrix.shape == (*sides.shape[:-1], *sides.shape[-2:-1])
    return is_system and body.outputs[0].type == sides.type


def transposed(matrices: Node) -> Node:
    rank = len(matrices.shape)
    return build.move_axis(matrices, rank - 1, rank - 2)


def pull_back(call: Node, adjoint: Node) -> list[Node]:
    """The adjoints of the matrix and of the right-hand sides."""
    (solution,) = build.outputs_of(call)
    (by_sides,) = nested.call(call.attrs.body, [transposed(call.operands[0]), adjoint])
    batch = list(range(len(solution.shape) - 2))
    outer = build.contract(build.neg(by_sides), solution, [*batch, *"ik"], [*batch, *"jk"], [*batch, *"ij"])
    return [outer, by_sides]

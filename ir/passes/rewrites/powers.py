"""Powers by addition chains."""

import bisect
import functools
import itertools

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.passes.rewrites.guards import Context
from circuitc.ir.traverse import rebuild, rewrite

_SEARCHED = 300
_MAX_EXPONENT_BITS = 4096

# Steps (a, b), each making the exponent a + b from two that are already made.
Chain = tuple[tuple[int, int], ...]


@functools.lru_cache(maxsize=1024)
def addition_chain(exponent: int) -> Chain:
    """A shortest chain for exponents up to 300, and the best sliding window for larger ones."""
    if exponent > _SEARCHED:
        return min((_windowed(exponent, width) for width in range(1, 8)), key=len)
    length = exponent.bit_length() - 1
    while (found := _search([1], exponent, length)) is None:
        length += 1
    return tuple((before, after - before) for before, after in itertools.pairwise(found))


def _search(made: list[int], target: int, steps: int) -> list[int] | None:
    """Only chains that always extend their last entry: below 12,509, one of those is shortest."""
    last = made[-1]
    if last == target:
        return made
    for earlier in reversed(made) if steps else ():
        if (last + earlier) << (steps - 1) < target:
            break
        if last + earlier <= target and (found := _search([*made, last + earlier], target, steps - 1)):
            return found
    return None


def _windowed(exponent: int, width: int) -> Chain:
    bits, value, largest = bin(exponent)[2:], 0, 1
    steps = []
    while bits:
        window = bits[:width].rstrip("0") if bits[0] == "1" else "0"
        digit, bits = int(window, 2), bits[len(window) :]
        for _ in window if value else ():
            steps.append((value, value))
            value *= 2
        if value and digit:
            steps.append((value, digit))
        value, largest = value + digit, max(largest, digit)
    odd = [(1, 1), *((n, 2) for n in range(1, largest, 2))]
    return tuple({a + b: (a, b) for a, b in odd + steps}.values())


def _shallow_chain(exponent: int) -> Chain:
    """Squares, multiplied in from the smallest: the least depth, ⌈log₂ n⌉."""
    squares = [(2**bit, 2**bit) for bit in range(exponent.bit_length() - 1)]
    joins = [(exponent % 2**bit, 2**bit) for bit in range(exponent.bit_length()) if exponent >> bit & 1]
    return (*squares, *joins[1:])


class Powers:
    """The powers of one base, each made from those made before where that is shorter."""

    def __init__(self, base: Node, shallow: bool) -> None:
        self.made = {1: base}
        self.exponents = [1]
        self.shallow = shallow

    def __getitem__(self, exponent: int) -> Node:
        for a, b in () if exponent in self.made else self._chain(exponent):
            if a + b not in self.made:
                self.made[a + b] = build.mul(self.made[a], self.made[b])
                bisect.insort(self.exponents, a + b)
        return self.made[exponent]

    def _chain(self, exponent: int) -> Chain:
        if self.shallow:
            return _shallow_chain(exponent)
        below = self.exponents[: bisect.bisect(self.exponents, exponent)]
        for known in reversed(below):
            if exponent - known in self.made:
                return ((known, exponent - known),)
        gap = exponent - below[-1]
        chains = addition_chain(exponent), (*addition_chain(gap), (below[-1], gap))
        return min(chains, key=lambda chain: sum(a + b not in self.made for a, b in chain))


def shorten_powers(circuit: Circuit, context: Context) -> Circuit:
    """Find the products of one base with itself, and make the ones that are read again, more cheaply."""
    powers: dict[Node, tuple[Node, int]] = {}
    read = set(circuit.outputs)
    for node in circuit.nodes:
        if node.op == "mul" and not node.control:
            (base, a), (other, b) = (powers.get(operand, (operand, 1)) for operand in node.operands)
            if base is other and (a + b).bit_length() <= _MAX_EXPONENT_BITS:
                powers[node] = base, a + b
                continue
        read.update(node.operands)
    read.update(base for base, _ in powers.values())
    wanted: dict[Node, set[int]] = {}
    for node in read.intersection(powers):
        wanted.setdefault(powers[node][0], set()).add(powers[node][1])
    made: dict[Node, Powers] = {}

    def reduced(exponent: int) -> int:
        return exponent if context.modulus is None else (exponent - 1) % (context.modulus - 1) + 1

    def remake(old: Node, new: Node) -> Node:
        if old in wanted:
            made[old] = Powers(new, context.objective == "depth")
            for exponent in sorted(map(reduced, wanted[old])):
                made[old][exponent]
        return new

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        if node not in powers:
            return remake(node, rebuild(node, operands))
        if node not in read:
            return node
        base, exponent = powers[node]
        if exponent > 2:
            context.applied["addition chain" if reduced(exponent) == exponent else "x^p = x"] += 1
        return remake(node, made[base][reduced(exponent)])

    return circuit.with_outputs(rewrite(circuit.outputs, rule)) if powers else circuit


def double_by_adding(circuit: Circuit, context: Context) -> Circuit:
    """2·x as x + x, which is exact in floating point too."""

    def rule(node: Node, operands: tuple[Node, ...]) -> Node:
        for factor, other in (operands, operands[::-1]) if node.op == "mul" else ():
            if build.uniform_value(factor) == 2:
                context.applied["2·x"] += 1
                return build.add(other, other)
        return rebuild(node, operands)

    return circuit.with_outputs(rewrite(circuit.outputs, rule))

"""Multivariate Horner factoring, followed by sharing up to commutativity and associativity."""

import functools
import heapq
import random
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node, attribute
from circuitc.ir.ops import Shape
from circuitc.ir.passes.rewrites.guards import Context
from circuitc.ir.passes.rewrites.polynomials import Monomial, Polynomial, Polynomials
from circuitc.ir.passes.rewrites.powers import Powers
from circuitc.ir.passes.rewrites.terms import Term, Terms
from circuitc.ir.traverse import rebuild

# (atom, the number of terms that hold it) -> a key. The atom with the least key is taken out first.
Order = Callable[[int, int], tuple[int, ...]]
Signed = tuple[Node, int]

# The search for an order stops once it has read this many factors of terms.
_SEARCH_WORK = 150_000


def commonest_first(atom: int, terms: int) -> tuple[int, ...]:
    return -terms, atom


def regroup(circuit: Circuit, context: Context, through_shared: bool, order: Order | None) -> Circuit:
    """Collect like terms, factor unless `order` is None, and compute what recurs once."""
    return _written(circuit, Polynomials(circuit, context, through_shared), order, context)


def regroup_by_search(circuit: Circuit, context: Context) -> Circuit:
    """Look for a good order of the atoms, moving one at a time. The search is seeded and bounded."""
    polynomials = Polynomials(circuit, context, through_shared=True)
    held = Counter(atom for each in polynomials.of.values() for monomial in each for atom, _ in monomial)

    def in_order(atoms: list[int]) -> Order:
        rank = {atom: position for position, atom in enumerate(atoms)}
        return lambda atom, _: (rank[atom],)

    def cost(atoms: list[int]) -> tuple[int, ...]:
        terms, _ = _factored(circuit, polynomials, in_order(atoms), replace(context, applied=Counter()))
        adds, muls = terms.gates("add"), terms.gates("mul") + terms.gates("power")
        return (muls, adds) if context.objective == "products" else (adds + muls,)

    starts = [sorted(held), sorted(held, reverse=True), [atom for atom, _ in held.most_common()]]
    lowest, best = min((cost(atoms), atoms) for atoms in starts)
    rng, size = random.Random(0), held.total()
    for _ in range(min(size, len(best) ** 2, _SEARCH_WORK // max(size, 1))):
        moved = list(best)
        moved.insert(rng.randrange(len(moved)), moved.pop(rng.randrange(len(moved))))
        if moved != best and (found := cost(moved)) <= lowest:
            lowest, best = found, moved
    return _written(circuit, polynomials, in_order(best), context)


def _factored(
    circuit: Circuit, polynomials: Polynomials, order: Order | None, context: Context
) -> tuple[Terms, dict[Node, tuple[int, int]]]:
    """The items, and for the top node of each polynomial its item and sign."""
    terms = Terms()
    tops = {}
    for node in circuit.nodes:
        if node in polynomials.of:
            term = _Factoring(terms, node.shape, order, context).term(polynomials.of[node])
            tops[node] = terms.signed_item(term, node.shape)
    context.applied["share a product"] += terms.share_pairs("mul")
    context.applied["share a sum"] += terms.share_pairs("add")
    return terms, tops


def _written(circuit: Circuit, polynomials: Polynomials, order: Order | None, context: Context) -> Circuit:
    terms, tops = _factored(circuit, polynomials, order, context)
    writer = _Writer(terms, polynomials.atoms, context.objective == "depth")
    for node in circuit.nodes:
        if node in tops:
            item, sign = tops[node]
            result, own_sign = writer.write(item)
            writer.new[node] = attribute(result, node.source), sign * own_sign
        elif node in polynomials.needed:
            writer.new[node] = rebuild(node, tuple(map(writer.value, node.operands))), 1
    return circuit.with_outputs(map(writer.value, circuit.outputs))


class _Factoring:
    def __init__(self, terms: Terms, shape: Shape, order: Order | None, context: Context) -> None:
        self.terms, self.shape, self.order, self.context = terms, shape, order, context

    def term(self, polynomial: Polynomial) -> Term:
        """Each level of recursion takes one atom out of the monomials, which have few."""
        if len(polynomial) == 1:
            ((monomial, coefficient),) = polynomial.items()
            return coefficient, self._powers(monomial)
        rest, parts = dict(polynomial), []
        divisor: dict[int, int] = {}
        if self.order and _share_an_atom(rest):
            divisor = _common_divisor(rest)
            rest = (
                {_divided(monomial, divisor): value for monomial, value in rest.items()} if divisor else rest
            )
            parts = self._take_common(rest, self.order)
        parts += [(coefficient, self._powers(monomial)) for monomial, coefficient in rest.items()]
        coefficient, factors = self.terms.total(parts, self.shape)
        return coefficient, factors + self._powers(divisor.items())

    def _powers(self, monomial: Iterable[tuple[int, int]]) -> tuple[int, ...]:
        return tuple([self.terms.item("power", *power) for power in monomial])

    def _take_common(self, rest: Polynomial, order: Order) -> list[Term]:
        """Remove from `rest`, atom by atom, the terms that share one."""
        holders: dict[int, list[Monomial]] = {}
        for monomial in rest:
            for atom, _ in monomial:
                holders.setdefault(atom, []).append(monomial)
        queue = [(order(atom, len(found)), atom) for atom, found in holders.items() if len(found) > 1]
        heapq.heapify(queue)
        parts = []
        while queue:
            key, atom = heapq.heappop(queue)
            found = holders[atom] = [monomial for monomial in holders[atom] if monomial in rest]
            if len(found) > 1 and order(atom, len(found)) != key:
                heapq.heappush(queue, (order(atom, len(found)), atom))
            elif len(found) > 1:
                parts.append(self._horner(atom, {monomial: rest.pop(monomial) for monomial in found}))
        return parts

    def _horner(self, atom: int, polynomial: Polynomial) -> Term:
        """x^a·(A + x^(b−a)·(B + ...)), for a polynomial with x in every term."""
        self.context.applied["Horner"] += 1
        others_too = {other: n for other, n in _common_divisor(polynomial).items() if other != atom}
        by_exponent: dict[int, Polynomial] = {}
        for monomial, coefficient in polynomial.items():
            others = dict(_divided(monomial, others_too))
            by_exponent.setdefault(others.pop(atom), {})[tuple(others.items())] = coefficient
        exponents = sorted(by_exponent, reverse=True)
        inner: list[Term] = []
        for exponent, lower in zip(exponents, [*exponents[1:], 0]):
            coefficient, factors = self.terms.total([*inner, self.term(by_exponent[exponent])], self.shape)
            inner = [(coefficient, (*factors, self.terms.item("power", atom, exponent - lower)))]
        return inner[0][0], inner[0][1] + self._powers(others_too.items())


def _share_an_atom(polynomial: Polynomial) -> bool:
    atoms = [atom for monomial in polynomial for atom, _ in monomial]
    return len(set(atoms)) < len(atoms)


def _common_divisor(polynomial: Polynomial) -> dict[int, int]:
    """The exponents of the largest monomial that divides every term."""
    common = dict(next(iter(polynomial)))
    for monomial in polynomial:
        common = {atom: min(exponent, common[atom]) for atom, exponent in monomial if atom in common}
        if not common:
            break
    return common


def _divided(monomial: Monomial, divisor: dict[int, int]) -> Monomial:
    return tuple([(atom, left) for atom, exponent in monomial if (left := exponent - divisor.get(atom, 0))])


class _Writer:
    """Turns items into gates. A sign is carried along until a subtraction can absorb it."""

    def __init__(self, terms: Terms, atoms: list[Node], shallow: bool) -> None:
        self.items, self.atoms, self.shallow = terms.items, atoms, shallow
        self.new: dict[Node, Signed] = {}
        self.written: dict[int, Signed] = {}
        self.powers: dict[Node, Powers] = {}
        self.writers: dict[str, Callable[..., Signed]] = {
            "const": self._const,
            "power": self._power,
            "mul": self._mul,
            "add": self._add,
        }

    def value(self, old: Node) -> Node:
        node, sign = self.new[old]
        return node if sign > 0 else attribute(_negated(node), old.source)

    def write(self, top: int) -> Signed:
        pending, written = [top], self.written
        while pending:
            number = pending.pop()
            kind, *content = self.items[number]
            if kind in ("add", "mul") and (missing := [item for item in content[0] if item not in written]):
                pending += (number, *missing)
            elif number not in written:
                written[number] = self.writers[kind](*content)
        return written[top]

    def _const(self, value: build.Number, shape: Shape) -> Signed:
        return build.broadcast(build.const(value), shape), 1

    def _power(self, atom: int, exponent: int) -> Signed:
        base, sign = self.new[self.atoms[atom]]
        if exponent == 1:
            return base, sign
        return self.powers.setdefault(base, Powers(base, self.shallow))[exponent], sign if exponent % 2 else 1

    def _mul(self, row: dict[int, int]) -> Signed:
        nodes, signs = zip(*(self.written[item] for item in row))
        return functools.reduce(build.mul, nodes), -1 if signs.count(-1) % 2 else 1

    def _add(self, row: dict[int, int]) -> Signed:
        members = [(self.written[item][0], self.written[item][1] * sign) for item, sign in row.items()]
        (total, lead), *rest = sorted(members, key=lambda member: -member[1])
        for node, sign in rest:
            total = build.add(total, node) if sign == lead else build.sub(total, node)
        return total, lead


def _negated(node: Node) -> Node:
    """−node, without a further gate where a subtraction or a constant can take the sign."""
    if (value := build.uniform_value(node)) is not None:
        return build.full(-value, node)
    if node.op == "sub":
        return build.sub(*node.operands[::-1])
    for first, second in (node.operands, node.operands[::-1]) if node.op in ("add", "mul") else ():
        if build.uniform_value(first) is not None:
            return (build.mul if node.op == "mul" else build.sub)(_negated(first), second)
    return build.neg(node)

"""The optimiser: runs each pass that its guards allow, and keeps what improves the objective."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, overload

from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError
from circuitc.ir.measures.depth import depth
from circuitc.ir.measures.gates import count
from circuitc.ir.nested import with_body
from circuitc.ir.node import Node, bulk_allocation
from circuitc.ir.ops import NESTED
from circuitc.ir.passes.prune import prune
from circuitc.ir.passes.rewrites.balance import rebalance
from circuitc.ir.passes.rewrites.guards import MODULAR, NUMBERS, ROUND, Context, guards_for
from circuitc.ir.passes.rewrites.horner import Order, commonest_first, regroup, regroup_by_search
from circuitc.ir.passes.rewrites.loops import hoist
from circuitc.ir.passes.rewrites.powers import double_by_adding, shorten_powers
from circuitc.ir.passes.rewrites.simplify import simplify
from circuitc.ir.traverse import rebuild, rewrite

OBJECTIVES = ("gates", "products", "depth")
BUDGET = 500_000
_MAX_ROUNDS = 6

Transform = Callable[[Circuit, Context], Circuit]


class Step(NamedTuple):
    """What one pass saved, and how often each of its rewrites was applied."""

    name: str
    gates: int
    products: int
    depth: int
    rewrites: dict[str, int]


class Size(NamedTuple):
    gates: int
    products: int
    depth: int


@dataclass(frozen=True)
class Report:
    """The figures are those of `stats(exact=False)`."""

    objective: str
    guards: frozenset[str]
    before: Size
    after: Size
    steps: tuple[Step, ...]
    stopped: str

    def __str__(self) -> str:
        lines = [f"{'':<16}{'gates':>12}{'products':>12}{'depth':>10}"]
        lines.append("before          {:>12,}{:>12,}{:>10,}".format(*self.before))
        for name, *saved, rewrites in self.steps:
            tally = ", ".join(f"{rewrite} ({times:,})" for rewrite, times in rewrites.items())
            changes = "{:>+12,}{:>+12,}{:>+10,}".format(*(-figure for figure in saved))
            lines.append(f"  {name:<14}{changes}  {tally}".rstrip())
        lines.append("after           {:>12,}{:>12,}{:>10,}".format(*self.after))
        guards = ", ".join(sorted(self.guards)) or "none"
        return "\n".join([*lines, f"objective: {self.objective}; guards: {guards}; stopped: {self.stopped}"])


@overload
def optimize(
    circuit: Circuit, objective: str = ..., *, report: Literal[False] = ..., **options: Any
) -> Circuit: ...
@overload
def optimize(
    circuit: Circuit, objective: str = ..., *, report: Literal[True], **options: Any
) -> tuple[Circuit, Report]: ...
def optimize(  # type: ignore[misc]
    circuit: Circuit,
    objective: str = "gates",
    *,
    report: bool = False,
    ring: Any = None,
    allow: str | Iterable[str] = (),
    budget: int = BUDGET,
) -> Circuit | tuple[Circuit, Report]:
    """The same function with fewer "gates", fewer "products" or less "depth"; with `report`, also a Report.

    By default sums and products are regrouped, which changes rounding, but no term is cancelled, so a
    NaN stays a NaN. With `ring`, exactly the rewrites that keep values in that ring are applied; `allow`
    adds guards by name. A circuit of more than `budget` nodes gets the local passes only.
    """
    if objective not in OBJECTIVES:
        raise InputError(f"the objective is one of {', '.join(map(repr, OBJECTIVES))}, not {objective!r}")
    guards = guards_for(ring, allow)
    with bulk_allocation():
        search = _Search(
            circuit, Context(guards, objective, ring.modulus if MODULAR in guards else None), report
        )
        before = search.size
        stopped = search.run(budget)
    if not report:
        return search.circuit
    return search.circuit, Report(objective, guards, before, search.size, tuple(search.steps), stopped)


def _everywhere(*transforms: Transform) -> Transform:
    """The transforms in turn, on each body and then on the circuit that holds it."""

    def transform(circuit: Circuit, context: Context) -> Circuit:
        done: dict[Circuit, Circuit] = {}

        def rule(node: Node, operands: tuple[Node, ...]) -> Node:
            nested = node.op in NESTED
            return with_body(node, operands, done[node.attrs[0]]) if nested else rebuild(node, operands)

        for original in [*circuit.bodies_first(), circuit]:
            current = original.with_outputs(rewrite(original.outputs, rule)) if original.bodies else original
            for each in transforms:
                current = each(current, context)
            done[original] = current
        return done[circuit]

    return transform


class _Search:
    def __init__(self, circuit: Circuit, context: Context, reporting: bool) -> None:
        self.circuit, self.context = circuit, context
        self.needs_depth = reporting or context.objective == "depth"
        self.size = self.measure(circuit)
        self.steps: list[Step] = []

    def measure(self, circuit: Circuit) -> Size:
        gates = count(circuit).gates
        return Size(gates.total(), gates["mul"], depth(circuit) if self.needs_depth else 0)

    def cost(self, size: Size) -> tuple[int, ...]:
        return getattr(size, self.context.objective), size.gates, size.products

    def attempt(self, name: str, transform: Transform, on_a_tie: bool = False) -> bool:
        return self.attempt_each(name, [transform], on_a_tie)

    def attempt_each(self, name: str, variants: Iterable[Transform], on_a_tie: bool = False) -> bool:
        """Keep the best of `variants`, if it is an improvement."""
        start, before, applied = self.circuit, self.size, None
        for variant in variants:
            context = replace(self.context, applied=Counter())
            candidate = variant(start, context)
            if candidate == start:
                continue
            size = self.measure(candidate)
            if self.cost(size) < self.cost(self.size) or (
                on_a_tie and self.cost(size) == self.cost(self.size)
            ):
                self.circuit, self.size, applied = candidate, size, context.applied
        if applied is not None:
            gates, products, levels = (old - new for old, new in zip(before, self.size))
            self.steps.append(Step(name, gates, products, levels, dict((+applied).most_common())))
        return self.cost(self.size) < self.cost(before)

    def clean(self) -> None:
        self.attempt("simplify", _everywhere(simplify), on_a_tie=True)
        if self.circuit.bodies:
            self.attempt("dead code", lambda circuit, _: prune(circuit), on_a_tie=True)
            if self.attempt("hoist", _everywhere(hoist)):
                self.attempt("simplify", _everywhere(simplify), on_a_tie=True)

    def run(self, budget: int) -> str:
        """Gives the reason for stopping."""
        guards, objective = self.context.guards, self.context.objective
        self.clean()
        nodes = sum(1 for _ in self.circuit.walk())
        if nodes > budget:
            return f"{nodes:,} nodes are past the budget of {budget:,}, so only the local passes ran"
        stopped = "no pass gains more" if ROUND in guards else f"regrouping needs the guard {ROUND!r}"
        if ROUND in guards:
            self.attempt("powers", _everywhere(shorten_powers))
            for _ in range(_MAX_ROUNDS):
                if not self.round():
                    break
            else:
                stopped = f"{_MAX_ROUNDS} rounds are the most"
        if objective == "products" and NUMBERS in guards:
            self.attempt("doubling", _everywhere(double_by_adding))
        return stopped

    def round(self) -> bool:
        """Whether it gained enough, one part in 200, to try another."""
        before = self.cost(self.size)
        finish: Sequence[Transform] = [rebalance] if self.context.objective == "depth" else []
        if finish:
            self.attempt("rebalance", _everywhere(*finish))
        if NUMBERS in self.context.guards:

            def variant(through_shared: bool, order: Order | None) -> Transform:
                return _everywhere(
                    functools.partial(regroup, through_shared=through_shared, order=order), *finish
                )

            def factorings(gates: int) -> Iterator[Transform]:
                yield from (variant(False, commonest_first), variant(True, commonest_first))
                # Where factoring has paid this well, the order of the atoms matters too.
                if self.size.gates < 0.9 * gates:
                    yield _everywhere(regroup_by_search, *finish)

            self.attempt_each("factor", factorings(self.size.gates))
            self.attempt("share", variant(False, None))
        self.clean()
        return any(200 * (old - new) > old for old, new in zip(before, self.cost(self.size)))

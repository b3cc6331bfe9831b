"""The optimiser: runs each pass that its guards allow, and keeps what improves the objective."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, overload

from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError
from circuitc.ir.measures.depth import depth
from circuitc.ir.measures.gates import count
from circuitc.ir.nested import transform_everywhere
from circuitc.ir.node import bulk_allocation
from circuitc.ir.passes.prune import prune
from circuitc.ir.passes.rewrites.balance import rebalance
from circuitc.ir.passes.rewrites.focus import focus
from circuitc.ir.passes.rewrites.guards import MODULAR, NUMBERS, ROUND, Context, guards_for
from circuitc.ir.passes.rewrites.horner import commonest_first, regroup, regroup_by_search
from circuitc.ir.passes.rewrites.loops import hoist
from circuitc.ir.passes.rewrites.powers import double_by_adding, shorten_powers
from circuitc.ir.passes.rewrites.simplify import simplify

OBJECTIVES = ("gates", "products", "depth")
BUDGET = 500_000
_MAX_ROUNDS = 6
_LARGE = 5_000  # nodes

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
    """What `optimize` did. Its figures are those of `stats(exact=False)`."""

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
    """The same function as a smaller or shallower circuit. It is never worse by the objective.

    Parameters
    ----------
    circuit : Circuit
    objective : {"gates", "products", "depth"}
    report : bool
        Whether to return a Report too.
    ring : Ring, optional
        Apply exactly the rewrites that keep values in this ring. By default sums and products are regrouped,
        which changes rounding, but no term is cancelled, so a NaN stays a NaN.
    allow : str or iterable of str
        Further assumptions, by name: "numbers", "round", "cancel" or "modular".
    budget : int
        Regrouping stops after reading this many nodes, and a larger circuit is only simplified.

    Returns
    -------
    Circuit, or (Circuit, Report)

    Examples
    --------
    >>> cc.optimize(cc.trace(lambda x, y, z: x * y + x * z, x=(), y=(), z=())).stats().gates
    2
    """
    if objective not in OBJECTIVES:
        raise InputError(f"the objective is one of {', '.join(map(repr, OBJECTIVES))}, not {objective!r}")
    guards = guards_for(ring, allow)
    with bulk_allocation():
        context = Context(guards, objective, ring.modulus if MODULAR in guards else None)
        search = _Search(circuit, context, budget, report)
        before = search.size
        stopped = search.run()
    if not report:
        return search.circuit
    return search.circuit, Report(objective, guards, before, search.size, tuple(search.steps), stopped)


def _everywhere(*transforms: Transform) -> Transform:
    """The transforms in turn, on each body and then on the circuit that holds it."""

    def in_turn(circuit: Circuit, context: Context) -> Circuit:
        for transform in transforms:
            circuit = transform(circuit, context)
        return circuit

    return lambda circuit, context: transform_everywhere(circuit, lambda body: in_turn(body, context))


class _Search:
    def __init__(self, circuit: Circuit, context: Context, budget: int, reporting: bool) -> None:
        self.circuit, self.context, self.budget = circuit, context, budget
        self.needs_depth = reporting or context.objective == "depth"
        self.size = self.measure(circuit)
        self.mul_depth = depth(circuit, products_only=True) if context.objective == "depth" else 0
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
            # A shorter chain of sums is no gain if it takes a longer one of products.
            if context.objective == "depth" and depth(candidate, products_only=True) > self.mul_depth:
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

    def run(self) -> str:
        """Gives the reason for stopping."""
        guards, objective = self.context.guards, self.context.objective
        self.clean()
        if (nodes := _nodes(self.circuit)) > self.budget:
            return f"{nodes:,} nodes are past the budget of {self.budget:,}, so only the local passes ran"
        stopped = (
            "further rounds gain too little" if ROUND in guards else f"regrouping needs the guard {ROUND!r}"
        )
        if ROUND in guards:
            self.attempt("powers", _everywhere(shorten_powers))
            if not (self.factor_then_focus() or self.rounds()):
                stopped = f"{_MAX_ROUNDS} rounds are the most"
        if objective == "products" and NUMBERS in guards:
            self.attempt("doubling", _everywhere(double_by_adding))
        return "the budget is spent" if self.budget < 0 else stopped

    def rounds(self) -> bool:
        """Whether they came to an end by themselves."""
        return any(not self.round() or self.budget < 0 for _ in range(_MAX_ROUNDS))

    def factor_then_focus(self) -> bool:
        """A long run of plain steps needs one factoring. The rounds then read only the few other places."""
        context = self.context
        applies = NUMBERS in context.guards and context.objective != "depth" and not self.circuit.bodies
        if not applies or not _LARGE < len(self.circuit.nodes) <= self.budget:
            return False
        before = self.circuit, self.size, list(self.steps)
        self.attempt("factor", functools.partial(regroup, through_shared=False, order=commonest_first))
        places = focus(self.circuit)
        if places is None:
            self.circuit, self.size, self.steps = before
            return False
        self.budget -= len(before[0].nodes)
        inner = _Search(places.part, context, self.budget, reporting=False)
        inner.clean()
        inner.rounds()
        self.budget = inner.budget

        def splice(circuit: Circuit, context: Context) -> Circuit:
            for step in inner.steps:
                context.applied.update(step.rewrites)
            return places.replaced_by(inner.circuit)

        if inner.steps:
            self.attempt("focus", splice)
        return True

    def round(self) -> bool:
        """Whether it gained enough, one part in 200, to try another."""
        before, steps = self.cost(self.size), len(self.steps)
        if self.context.objective == "depth":
            self.attempt("rebalance", _everywhere(rebalance))
        if NUMBERS in self.context.guards:
            self.attempt_each("factor", self.within_budget(self.factorings()))
            sharing = functools.partial(regroup, through_shared=False, order=None)
            self.attempt_each("share", self.within_budget([sharing]))
        if len(self.steps) > steps:
            self.clean()
        return any(200 * (old - new) > old for old, new in zip(before, self.cost(self.size)))

    def factorings(self) -> Iterator[Transform]:
        gates = self.size.gates
        for through_shared in (True, False):
            yield functools.partial(regroup, through_shared=through_shared, order=commonest_first)
        # Where factoring has paid this well, the order of the atoms matters too.
        if self.size.gates < 0.9 * gates:
            yield regroup_by_search

    def within_budget(self, regroupings: Iterable[Transform]) -> Iterator[Transform]:
        """Regrouping is the costly pass, so each try is charged for the nodes that it reads."""
        nodes = _nodes(self.circuit)
        finish = [rebalance] if self.context.objective == "depth" else []
        for transform in regroupings:
            self.budget -= nodes
            if self.budget < 0:
                return
            yield _everywhere(transform, *finish)


def _nodes(circuit: Circuit) -> int:
    return sum(len(each.nodes) for each in (circuit, *circuit.bodies_first()))

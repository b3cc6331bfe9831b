"""All that exported code does, in either language: check the arguments and the guards, then run."""

from dataclasses import dataclass

import numpy as np

from circuitc.backends.engine import encodes_in_place
from circuitc.backends.kernels.facts import CONTROL, UNIFORM
from circuitc.backends.plain_words import in_plain_words
from circuitc.backends.rings import Float32, Float64, PrimeField, Ring
from circuitc.backends.rings.builder import Value
from circuitc.backends.rings.floats import NumPyRing
from circuitc.backends.rings.indices import INDICES
from circuitc.backends.rings.series import scalars_of
from circuitc.backends.source.builder import TYPES, SourceBuilder
from circuitc.backends.source.frame import Functions
from circuitc.backends.source.language import NOT_REDUCED, OUTSIDE_GUARD, Function, Language, quoted
from circuitc.backends.source.limits import ring_for_source
from circuitc.backends.source.routines import Request, Routine, write_routine
from circuitc.backends.status import CHECK_CODES, CHECK_FAULTS
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import LimitError, UnsupportedError
from circuitc.ir.guard import Guard
from circuitc.ir.node import Node
from circuitc.ir.ops import Shape
from circuitc.ir.polynomials.guards import guards_in, monitor

MOST_CONSTANTS = 2_000_000


@dataclass(frozen=True)
class Argument:
    """An input or an output, as the caller holds it."""

    parameter: str
    name: str  # the user's, as a string literal
    shape: Shape
    dtype: np.dtype
    is_index: bool


class Standalone:
    """`entry` takes the inputs, the outputs, `work` and `indices`. Tables are global.

    After a guard has failed, the first word of `work` is its position among `guards`, counted from 1.
    """

    def __init__(self, circuit: Circuit, ring: Ring, language: Language) -> None:
        self.title = f"{quoted(circuit.name)} over {quoted(repr(ring))[1:-1]}"
        self.ring = ring = ring_for_source(circuit, ring, language)
        scalars = scalars_of(ring)
        if not isinstance(scalars, PrimeField) and not encodes_in_place(ring):
            raise UnsupportedError(
                f'{ring} encodes its elements, which exported code cannot; use tier="numba"'
            )
        _require_few_constants(circuit)
        self.word = TYPES[ring.word]
        self.modulus = scalars.modulus if isinstance(scalars, PrimeField) else None
        self.inputs = [
            self._argument(f"in{n}", node.attrs.name, node) for n, node in enumerate(circuit.inputs)
        ]
        self.outputs = [self._argument(f"out{n}", "", node) for n, node in enumerate(circuit.outputs)]
        checks = {CHECK_CODES[node.op] for node in circuit.walk(special=True) if node.op in CHECK_CODES}
        self.faults = {code: CHECK_FAULTS[code] for code in sorted(checks)}
        self.functions = Functions(language)
        self.tables: dict[str, np.ndarray] = {}
        self.work = self.indices = 1  # never none, so that there is an array to point at
        self._builder = SourceBuilder(language)

        if self.modulus:
            self._check_residues(circuit, self.modulus)
        guards = guards_in(circuit) if isinstance(scalars, NumPyRing) else {}
        self.guards = list(guards.values())
        if guards:
            self._check_guards(_first_outside(circuit, guards))
        main = write_routine(Request(in_plain_words(circuit, ring.radix), ring), self.functions)
        self._call("run", main, {})
        parameters = tuple(own for own in main.function.parameters if not own.name.startswith("table"))
        self.entry = Function(parameters, self._builder.lines(), can_fail=True, role="entry")

    def _argument(self, parameter: str, name: str, node: Node) -> Argument:
        ring = INDICES if node.control else self.ring
        return Argument(parameter, quoted(name), node.shape + ring.element_shape, ring.dtype, node.control)

    def _call(self, kind: str, routine: Routine, arrays: dict[str, Value]) -> None:
        for position, table in enumerate(routine.tables):
            name = f"TABLE{len(self.tables)}"
            self.tables[name] = table
            arrays[f"table{position}"] = Value(self.functions.language.table(name), "ptr")
        arguments = [arrays.get(own.name, Value(own.name, "ptr")) for own in routine.function.parameters]
        self._builder.call(self.functions.add(kind, routine.function), arguments, can_fail=True)
        self.work, self.indices = max(self.work, routine.work + 1), max(self.indices, routine.indices)

    def _check_residues(self, circuit: Circuit, modulus: int) -> None:
        builder, word = self._builder, self.ring.word
        for node, argument in zip(circuit.inputs, self.inputs):
            if not node.control:
                with builder.loop(0, node.size * self.ring.parts) as loop:
                    entry = builder.load(argument.parameter, [(loop.index, 1)], 0, word, self.word)
                    builder.fail_if(
                        builder.compare("icmp uge", entry, builder.const(word, modulus)), NOT_REDUCED
                    )

    def _check_guards(self, checker: Circuit) -> None:
        """It runs on the real parts of the constant terms, which are the first word of each element."""
        builder, word = self._builder, self.ring.word
        facts = [CONTROL if node.control else (UNIFORM,) for node in checker.inputs]
        request = Request(checker, Float32() if word == "float" else Float64(), facts, self.ring.parts)
        arrays = {"out0": Value("work", "ptr"), "work": builder.shifted("work", [], 1)}
        self._call("guards", write_routine(request, self.functions), arrays)
        verdict = builder.load("work", [], 0, word, self.word)
        builder.fail_if(builder.compare("fcmp une", verdict, builder.const(word, 0)), OUTSIDE_GUARD)

    def definitions(self) -> list[str]:
        """Every function that `entry` needs, each after those that it calls."""
        definitions = self.functions.definitions()
        return [*self.functions.language.used_helpers(definitions), *definitions]


def _require_few_constants(circuit: Circuit) -> None:
    count = sum(node.size for node in set(circuit.walk(special=True)) if node.op == "table")
    if count > MOST_CONSTANTS:
        raise LimitError(
            f"{circuit.name} holds {count:,} constants, and source takes {MOST_CONSTANTS:,}; make the large "
            'arrays inputs, or use cc.compile(circuit, ring, tier="numba"), which passes them in'
        )


def _first_outside(circuit: Circuit, guards: dict[Node, Guard]) -> Circuit:
    """Gives 0 if all guards hold, and else the position of the first that does not, counted from 1."""
    watching = monitor(circuit, guards)
    limits = build.table(np.array([(-guard.low, guard.high) for guard in guards.values()], float))
    positions = build.table(np.repeat(np.arange(1.0, len(guards) + 1), 2).reshape(-1, 2))
    inside = build.gate("at_most", watching.outputs[0], limits)
    beyond = build.full(len(guards) + 1, positions)
    least = build.neg(build.reduce("max", build.neg(build.gate("select", inside, beyond, positions)), [0, 1]))
    return watching.with_outputs([build.mul(least, build.gate("at_most", least, build.const(len(guards))))])

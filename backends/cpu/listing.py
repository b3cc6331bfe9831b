"""A plan as loops that a person can read."""

from collections.abc import Iterator, Sequence

from circuitc.backends.cpu.blas import as_blas_product
from circuitc.backends.cpu.builder import LLVMBuilder, Module
from circuitc.backends.cpu.frame import Frame, Target
from circuitc.backends.cpu.tiling import choose_tiling
from circuitc.backends.kernels.facts import UNIFORM, VARYING
from circuitc.backends.kernels.lower import is_polynomial, sources
from circuitc.backends.kernels.steps import Buffer, Constant, Extent, Map, Operand, Plan, Reduce, Repeat, Step
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node

_INFIX = {"add": "+", "sub": "-", "mul": "*", "less": "<", "equal": "==", "floordiv": "//", "mod": "%"}


def listing(plan: Plan, circuit: Circuit, target: Target) -> str:
    writer = _Writer(target)
    roles = [f"input {name!a}" for name in circuit.input_names]
    roles += [f"output {position}" for position in range(len(circuit.outputs))]
    for buffer in plan.externals:
        writer.name(buffer)
    code = list(writer.lines(plan.steps, ""))
    header = [f"# {target.ring}, {target.lanes} lane(s), an arena of {plan.arena_bytes} bytes"]
    for buffer, name in writer.names.items():
        place = (
            f"arena + {buffer.offset}"
            if buffer.slot is None
            else [*roles, "table"][min(buffer.slot, len(roles))]
        )
        parts = f"{buffer.facts.count(UNIFORM)} uniform and {buffer.facts.count(VARYING)} varying parts"
        header.append(f"# {name}: {place}, {buffer.size} × {'index' if buffer.control else parts}")
    return "\n".join([*header, "", *code, ""])


class _Writer:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.names: dict[Buffer, str] = {}
        self.steps: dict[Repeat, str] = {}

    def name(self, buffer: Buffer) -> str:
        return self.names.setdefault(buffer, f"b{len(self.names)}")

    def lines(self, steps: Sequence[Step], indent: str) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Repeat):
                variable = self.steps[step] = f"step{len(self.steps)}"
                turns = f"reversed(range({step.length}))" if step.reverse else f"range({step.length})"
                yield f"{indent}for {variable} in {turns}:  # {step.name!a}"
                if step.flag:
                    yield f"{indent}    if not any({self._read(*step.flag.reads.values())}):"
                    yield from self.lines(step.idle or (), indent + " " * 8)
                    yield f"{indent}        {'break' if step.idle is None else 'continue'}"
                yield from self.lines(step.steps, indent + "    ")
                continue
            if isinstance(step, Reduce) and step.op == "solve":
                matrix, sides = self._read(step.operands[0]), self._read(step.result)
                yield f"{indent}{sides} = solve({matrix}, {sides})  # LAPACK"
                continue
            kept = step.kept if isinstance(step, Reduce) else len(step.extents)
            statements = self._reduce(step) if isinstance(step, Reduce) else self._map(step, {})
            if kept:
                yield f"{indent}{self._loop(step.extents, range(kept))}:"
            yield from (f"{indent}{'    ' * bool(kept)}{statement}" for statement in statements)

    def _loop(self, extents: Sequence[Extent], axes: range) -> str:
        counts = [
            str(extent.size) if extent.limit is None else _scaled(self._read(extent.limit), extent.scale)
            for extent in extents[axes.start : axes.stop]
        ]
        variables = ", ".join(f"i{axis}" for axis in axes)
        return f"for {variables} in {'range' if len(axes) == 1 else 'grid'}({', '.join(counts)})"

    def _read(self, operand: Operand) -> str:
        if isinstance(operand, Constant):
            text = str(operand.value)
            return text if len(text) < 24 or isinstance(operand.value, int) else repr(operand.value + 0.0)
        terms = [_scaled(self.steps[repeat], stride) for repeat, stride in operand.moving]
        terms += [_scaled(f"i{axis}", stride) for axis, stride in enumerate(operand.strides) if stride]
        if operand.lookup:
            terms.append(_scaled(self._read(operand.lookup.index), operand.lookup.stride))
        if operand.offset or not terms:
            terms.append(str(operand.offset))
        return f"{self.name(operand.buffer)}[{' + '.join(terms)}]"

    def _map(self, kernel: Map, text: dict[Node, str]) -> Iterator[str]:
        text |= {node: self._read(operand) for node, operand in kernel.reads.items()}
        for position, node in enumerate(kernel.nodes):
            operands = [text[source] for source in sources(node)]
            text[node] = f"t{position}"
            if node.op in _INFIX:
                yield f"{text[node]} = {f' {_INFIX[node.op]} '.join(operands)}"
            else:
                name = "polynomial" if is_polynomial(node) else node.op
                yield f"{text[node]} = {name}({', '.join(operands)})"
        for node, view in kernel.writes:
            yield f"{self._read(view)} {'+=' if kernel.accumulate else '='} {text[node]}"

    def _reduce(self, kernel: Reduce) -> Iterator[str]:
        term = " * ".join(map(self._read, kernel.operands))
        axes = range(kernel.kept, len(kernel.extents))
        value = (
            f"{'max' if kernel.op == 'max' else 'sum'}({term} {self._loop(kernel.extents, axes)})"
            if axes
            else term
        )
        tiling = choose_tiling(kernel, Frame(kernel, self.target, LLVMBuilder(Module())))
        notes = [f"tile of {size} on i{axis}" for axis, size in tiling.tiles.items() if size > 1]
        notes += [f"vectors of {tiling.width} on i{tiling.vector_axis}"] * (tiling.width > 1)
        notes = ["BLAS"] if as_blas_product(kernel, self.target) else notes
        notes += [f"constant term from {self.name(kernel.shared.buffer)}"] if kernel.shared else []
        result = "total" if kernel.epilogue else self._read(kernel.result)
        yield f"{result} = {value}{'  # ' * bool(notes)}{', '.join(notes)}"
        if kernel.epilogue:
            yield from self._map(kernel.epilogue[1], {kernel.epilogue[0]: result})


def _scaled(text: str, factor: int) -> str:
    return text if factor == 1 else f"{factor}*{text}"

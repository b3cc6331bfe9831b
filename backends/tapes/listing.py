"""A tape, written for people."""

import json

from circuitc.backends.tapes.instructions import decode
from circuitc.backends.tapes.scheduling import Tape
from circuitc.ir.circuit import Circuit


def listing(circuit: Circuit, tape: Tape) -> str:
    lines = [f"# {len(tape.code)} instructions on {tape.slots} slots"]
    first = 0
    for name, node in zip(circuit.input_names, circuit.inputs):
        slots = f"s{first}" if node.size == 1 else f"s{first}..s{first + node.size - 1}"
        lines += [f"{slots} = input {json.dumps(name, ensure_ascii=False)}"] if node.size else []
        first += node.size
    for code, result, *operands in tape.code.tolist():
        instruction, fixed = decode(code)
        names = [str(tape.constants[n]) if constant else f"s{n}" for n, constant in zip(operands, fixed)]
        lines.append(f"s{result} = {instruction.text.format(*names)}")
    first = 0
    for position, node in enumerate(circuit.outputs):
        slots = ", ".join(f"s{slot}" for slot in tape.outputs[first : first + node.size])
        lines.append(f"output {position} = {f'[{slots}]' if node.shape else slots}")
        first += node.size
    return "\n".join(lines) + "\n"

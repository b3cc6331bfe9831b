"""One C99 file that needs only libm."""

import numpy as np

from circuitc.backends.rings import Ring
from circuitc.backends.source.c import C99, c_type, declaration
from circuitc.backends.source.language import NOT_REDUCED, OUTSIDE_GUARD, listed, quoted
from circuitc.backends.source.standalone import Argument, Standalone
from circuitc.backends.status import DIVISION_BY_ZERO, INDEX_OUT_OF_RANGE
from circuitc.ir.circuit import Circuit


def c_file(circuit: Circuit, ring: Ring) -> str:
    code = Standalone(circuit, ring, C99)
    *arrays, _, _ = code.entry.parameters
    signature = f"int circuit_evaluate({listed([*map(declaration, arrays), 'void *work'])})"
    definitions = code.definitions()
    headers = ["complex"] if any("complex_of(" in text for text in definitions) else []
    passed = listed([*(own.name for own in arrays), "scratch->words", "scratch->indices"], "    ")
    sections = [
        _comment(code, signature),
        "\n".join(f"#include <{name}.h>" for name in [*headers, "math", "stddef", "stdint"]),
        *(_table(name, words) for name, words in code.tables.items()),
        *definitions,
        C99.define("checked_run", code.entry),
        f"struct scratch {{\n    int64_t indices[{code.indices}];\n"
        f"    {c_type(code.word)} words[{code.work}];\n}};",
        "size_t circuit_work_bytes(void)\n{\n    return sizeof(struct scratch);\n}",
        f"{signature}\n{{\n    struct scratch *scratch = work;\n    return checked_run({passed});\n}}",
    ]
    return "\n\n".join(sections) + "\n"


def _table(name: str, words: np.ndarray) -> str:
    type = words.dtype.name
    entries = [C99.literal(number, type).text for number in words.tolist()] or ["0"]
    return f"static const {c_type(type)} {name}[] = {{{listed(entries)}}};"


def _described(code: Standalone, argument: Argument) -> str:
    shape = (*argument.shape, 2) if argument.dtype.kind == "c" else argument.shape
    axes = "".join(f"[{size}]" for size in shape or (1,))
    kind = c_type("int64" if argument.is_index else code.word)
    return f"  {argument.parameter:<7}{kind}{axes}" + (
        f", the input {argument.name}" if argument in code.inputs else ""
    )


def _comment(code: Standalone, signature: str) -> str:
    lines = [
        f"The circuit {code.title}, exported by circuitc.",
        "",
        *f"{signature};".splitlines(),
        "size_t circuit_work_bytes(void);",
        "",
        *(_described(code, argument) for argument in code.inputs + code.outputs),
        "  work   circuit_work_bytes() of scratch memory, aligned as malloc aligns it",
        "",
        "Arrays are in row-major order, and an output may overlap nothing. A complex number is its real and",
        "its imaginary part, and a series its coefficients from the constant term up. Nothing is allocated",
        "and no state is kept, so threads may call at once, each with its own work.",
        "",
        "It returns 0, or else one of these, and the outputs then mean nothing:",
        f"  {INDEX_OUT_OF_RANGE}  an index is outside its axis",
        f"  {DIVISION_BY_ZERO}  an index or an element of a field is divided by zero",
    ]
    if code.guards:
        lines.append(f"  {OUTSIDE_GUARD}  the input of a polynomial is outside its range:")
        lines += [f"       {quoted(str(guard))}" for guard in dict.fromkeys(code.guards)]
    if code.modulus:
        lines.append(f"  {NOT_REDUCED}  an input is not below the modulus, {code.modulus}")
    lines += [f"  {number}  {fault}" for number, fault in code.faults.items()]
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in lines), " */"])

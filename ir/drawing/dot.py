"""Graphviz source."""

from circuitc.ir.circuit import Circuit
from circuitc.ir.drawing.panels import panels


def to_dot(circuit: Circuit, limit: int) -> str:
    lines = [
        "digraph circuit {",
        '  graph [fontname="monospace", labeljust=l, color="#c8c8c8"];',
        '  node [fontname="monospace", shape=box, style="rounded,filled", width=0.4, height=0.3];',
        '  edge [fontname="monospace", fontsize=9];',
    ]
    for page, panel in enumerate(panels(circuit, limit)):
        lines += [f"  subgraph cluster_{page} {{", f"    label={_quoted(panel.title)};"]
        for number, box in enumerate(panel.boxes):
            lines.append(f'    n{page}_{number} [label={_quoted(*box.lines)}, fillcolor="{box.fill}"];')
        for start, end, label in panel.edges:
            attributes = f" [label={_quoted(label)}]" if label else ""
            lines.append(f"    n{page}_{start} -> n{page}_{end}{attributes};")
        lines.append("  }")
    return "\n".join([*lines, "}", ""])


def _quoted(*lines: str) -> str:
    """Graphviz reads backslashes and entities inside quotes."""
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'

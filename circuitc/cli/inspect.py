"""`circuitc inspect`: a circuit file's statistics, text or drawing."""

import argparse
import json
import math
from typing import Any

from circuitc.cli.circuit_files import read_circuit, write_text
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.passes.flatten import flatten
from circuitc.ir.passes.optimize import OBJECTIVES, optimize
from circuitc.ir.printing import name_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a file that holds str(circuit), or - for standard input")
    parser.add_argument("--flatten", action="store_true", help="turn it into scalar gates first")
    parser.add_argument(
        "--optimize", nargs="?", const="gates", choices=OBJECTIVES, help="optimise it first (default: gates)"
    )
    parser.add_argument(
        "--show",
        choices=["stats", "text", "dot", "svg"],
        default="stats",
        help="what to print (default: stats)",
    )
    parser.add_argument("--limit", type=int, default=300, help="the most nodes to draw (default: 300)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("-o", "--output", metavar="FILE", help="write to this file instead")
    parser.set_defaults(handler=run)


def run(arguments: argparse.Namespace) -> None:
    circuit = read_circuit(arguments.file)
    report = None
    if arguments.flatten:
        circuit = flatten(circuit)
    if arguments.optimize:
        circuit, report = optimize(circuit, arguments.optimize, report=True)
    if arguments.show == "stats":
        text = f"{_signature(circuit)}\n{circuit.stats()}\n" if not arguments.json else ""
        text += f"\n{report}\n" if report else ""
    elif arguments.show == "text":
        text = str(circuit)
    else:
        text = (circuit.to_dot if arguments.show == "dot" else circuit.to_svg)(arguments.limit)
    if arguments.json:
        record = _record(circuit) if arguments.show == "stats" else {arguments.show: text}
        passes = {"passes": [step._asdict() for step in report.steps]} if report else {}
        text = json.dumps({"version": 1, **record, **passes}) + "\n"
    write_text(text, arguments.output)


def _type(node: Node) -> str:
    return f"{'index' * node.control}{list(node.shape)}"


def _signature(circuit: Circuit) -> str:
    inputs = ", ".join(f"{name_text(node.attrs.name)}: {_type(node)}" for node in circuit.inputs)
    return f"{name_text(circuit.name)}({inputs}) -> {', '.join(map(_type, circuit.outputs))}"


def _record(circuit: Circuit) -> dict[str, Any]:
    stats = circuit.stats()
    figures = ["gates", "adds", "muls", "by_kind", "depth", "mul_depth", "peak_live", "exact"]
    figures += ["nonscalar_muls", "nonscalar_depth"]
    return {
        "name": circuit.name,
        "inputs": [{"name": n.attrs.name, "shape": n.shape, "index": n.control} for n in circuit.inputs],
        "outputs": [{"shape": node.shape, "index": node.control} for node in circuit.outputs],
        **{figure: getattr(stats, figure) for figure in figures},
        "degree": None if stats.degree == math.inf else stats.degree,
    }

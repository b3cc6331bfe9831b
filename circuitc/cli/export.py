"""`circuitc export`: write a circuit file as Numba or C source."""

import argparse
import sys
from pathlib import Path

from circuitc.backends.files import atomic_write
from circuitc.cli.circuit_files import read_circuit
from circuitc.cli.run import add_ring_options, chosen_ring
from circuitc.exporting import LANGUAGES, export
from circuitc.ir.errors import InputError

_SUFFIXES = {".py": "numba", ".c": "c"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a file that holds str(circuit), or - for standard input")
    parser.add_argument("--to", choices=LANGUAGES, help="(default: by the output's name, .py or .c)")
    add_ring_options(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="(default: standard output)")
    parser.set_defaults(handler=run)


def run(arguments: argparse.Namespace) -> None:
    output = None if arguments.output is None else Path(arguments.output)
    language = arguments.to or (output and _SUFFIXES.get(output.suffix.lower()))
    if not language:
        raise InputError("say which language to write, by --to numba or --to c")
    circuit = read_circuit(arguments.file)
    if output and output.exists() and arguments.file != "-" and output.samefile(arguments.file):
        raise InputError(f"{output} is the circuit itself; write the source to another file")
    text = export(circuit, language, chosen_ring(arguments))
    if output is None:
        sys.stdout.write(text)
    else:
        with atomic_write(output) as file:
            file.write(text.encode())

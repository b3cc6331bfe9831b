"""`circuitc run`: evaluate a circuit file over a ring."""

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.backends import rings
from circuitc.backends.files import atomic_write
from circuitc.backends.tiers import TIERS
from circuitc.cli.circuit_files import read_circuit, write_text
from circuitc.cli.values import read_assignments, read_values
from circuitc.compiler import compile
from circuitc.ir.errors import InputError

RINGS: dict[str, type[rings.Ring]] = {
    "float64": rings.Float64,
    "float32": rings.Float32,
    "complex": rings.Complex128,
    "interval": rings.Interval,
    "uint64": rings.UInt64,
    "integers": rings.Integers,
    "rationals": rings.Rationals,
}


def add_ring_options(parser: argparse.ArgumentParser) -> None:
    ring = parser.add_mutually_exclusive_group()
    ring.add_argument("--ring", choices=RINGS, default="float64", help="(default: float64)")
    ring.add_argument("--prime", type=int, metavar="P", help="use the integers modulo this prime")
    parser.add_argument("--series", type=int, metavar="DEGREE", help="use power series over the ring")


def chosen_ring(arguments: argparse.Namespace) -> rings.Ring:
    scalars = RINGS[arguments.ring]() if arguments.prime is None else rings.PrimeField(arguments.prime)
    return scalars if arguments.series is None else rings.Series(arguments.series, scalars)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a file that holds str(circuit), or - for standard input")
    parser.add_argument(
        "values", nargs="*", metavar="NAME=VALUE", help="such as x=2, v=[1,2.5,1/3], z=1+2j or m=@array.npy"
    )
    parser.add_argument(
        "--inputs", metavar="FILE", help="more values: JSON, .npz, or a table with a point a row"
    )
    parser.add_argument(
        "--decimal", choices=[".", ","], help="the table's decimal mark, where that is unclear"
    )
    add_ring_options(parser)
    parser.add_argument("--tier", choices=TIERS, help="(default: chosen from the circuit)")
    parser.add_argument("--threads", type=int, help="(default: one for each core)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write to this file; a name in .npz gives arrays"
    )
    parser.set_defaults(handler=run)


def run(arguments: argparse.Namespace) -> None:
    circuit = read_circuit(arguments.file)
    ring = chosen_ring(arguments)
    stored = read_values(arguments.inputs, circuit, ring, arguments.decimal) if arguments.inputs else {}
    values = read_assignments(arguments.values, circuit, ring, stored)
    if "out" in values and "out" not in circuit.input_names:
        raise InputError(f"{circuit.name} has no input 'out'")
    results = compile(circuit, ring, tier=arguments.tier, threads=arguments.threads)(**values)
    outputs = results if isinstance(results, tuple) else (results,)
    for position, output in enumerate(outputs):
        if output.dtype.kind in "fc" and not np.isfinite(output).all():
            print(f"circuitc: output {position} holds an infinity or a NaN", file=sys.stderr)

    if arguments.output is not None and Path(arguments.output).suffix.lower() == ".npz":
        if ring.dtype == object:
            raise InputError(f"a .npz file cannot hold the elements of {ring}; use --json")
        with atomic_write(arguments.output) as file:
            np.savez(file, *outputs)
        return
    limit = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)  # an exact result may have any number of digits
    try:
        if arguments.json:
            listed = [_for_json(output.tolist()) for output in outputs]
            text = json.dumps({"version": 1, "ring": repr(ring), "outputs": listed}) + "\n"
        else:
            text = "".join(f"{_for_people(output.tolist())}\n" for output in outputs)
    finally:
        sys.set_int_max_str_digits(limit)
    write_text(text, arguments.output)


def _for_people(value: Any) -> str:
    return f"[{', '.join(map(_for_people, value))}]" if isinstance(value, list) else str(value).strip("()")


def _for_json(value: Any) -> Any:
    """What JSON has no number for becomes text, in the form that `run` reads."""
    if isinstance(value, list):
        return [_for_json(entry) for entry in value]
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number else _for_people(value)

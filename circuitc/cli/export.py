"""`circuitc export`: write a circuit file as Numba or C source, or as constraints and a witness."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from circuitc.backends.rings import Float64, Integers, PrimeField
from circuitc.cli.circuit_files import read_circuit, write_text
from circuitc.cli.run import add_ring_options, chosen_ring
from circuitc.cli.values import read_assignments, read_values
from circuitc.exporting import LANGUAGES, export
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError

if TYPE_CHECKING:
    from circuitc.proofs.systems import System

_PROOF_FILES = ("r1cs", "wtns")
_SUFFIXES = {".py": "numba", ".c": "c", ".r1cs": "r1cs", ".wtns": "wtns"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a file that holds str(circuit), or - for standard input")
    parser.add_argument(
        "--to",
        choices=[*LANGUAGES, *_PROOF_FILES],
        help="(default: by the output's name, such as .py or .r1cs)",
    )
    add_ring_options(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="(default: standard output)")
    proof = parser.add_argument_group("r1cs and wtns, over BN254 unless there is a --prime")
    each: dict[str, Any] = {"action": "append", "default": []}
    proof.add_argument("--public", metavar="NAME", help="an input that a verifier sees", **each)
    proof.add_argument(
        "--range", metavar="NAME=[LOW,HIGH]", help="an input's range, which is enforced", **each
    )
    proof.add_argument("--bits", type=int, help="take the circuit as real, and put it in fixed point")
    proof.add_argument("--value", metavar="NAME=VALUE", help="an argument of the witness, as for run", **each)
    proof.add_argument("--inputs", metavar="FILE", help="more arguments: JSON or .npz")
    parser.set_defaults(handler=run)


def run(arguments: argparse.Namespace) -> None:
    output = None if arguments.output is None else Path(arguments.output)
    form = arguments.to or (output and _SUFFIXES.get(output.suffix.lower()))
    if not form:
        raise InputError("say which language to write, by --to numba, c, r1cs or wtns")
    if form != "wtns" and (arguments.value or arguments.inputs):
        raise InputError("--value and --inputs are for a .wtns file")
    if form not in _PROOF_FILES and (arguments.public or arguments.range or arguments.bits is not None):
        raise InputError("--public, --range and --bits are for .r1cs and .wtns files")
    circuit = read_circuit(arguments.file)
    if output and output.exists() and arguments.file != "-" and output.samefile(arguments.file):
        raise InputError(f"{output} is the circuit itself; write the source to another file")
    if form in _PROOF_FILES:
        if output is None:
            raise InputError(f"a .{form} file is binary; name it with -o")
        _write_for_prover(circuit, form, output, arguments)
    else:
        write_text(export(circuit, form, chosen_ring(arguments)), output)


def _write_for_prover(circuit: Circuit, form: str, output: Path, arguments: argparse.Namespace) -> None:
    numbers = Integers() if arguments.bits is None else Float64()
    system = _system(circuit, read_assignments(arguments.range, circuit, numbers, {}), arguments)
    if form == "r1cs":
        system.write(output)
        print(system)
    else:
        stored = read_values(arguments.inputs, circuit, numbers, None) if arguments.inputs else {}
        witness = system.witness(**read_assignments(arguments.value, circuit, numbers, stored))
        system.write_witness(witness[0] if witness.shape[:-1] == (1,) else witness, output)


def _system(circuit: Circuit, ranges: dict[str, Any], arguments: argparse.Namespace) -> "System":
    from circuitc.proofs.quantizing import fixed_point
    from circuitc.proofs.systems import r1cs

    if arguments.ring != "float64" or arguments.series is not None:
        raise InputError("a proof is over a prime field; leave out --ring and --series")
    field = None if arguments.prime is None else PrimeField(arguments.prime)
    if arguments.bits is None:
        return r1cs(circuit, field, arguments.public, ranges=ranges)
    return r1cs(fixed_point(circuit, ranges, bits=arguments.bits, ring=field), public=arguments.public)

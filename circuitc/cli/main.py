"""The entry point: picks a command, and prints a user's errors without a traceback."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

from circuitc import __version__
from circuitc.ir.errors import CircuitError

# Each module has `configure(parser)`, which adds the arguments and sets `handler(arguments) -> int | None`.
COMMANDS = {
    "inspect": ("circuitc.cli.inspect", "show a circuit file's statistics, text or drawing"),
    "run": ("circuitc.cli.run", "evaluate a circuit file over a ring"),
    "export": ("circuitc.cli.export", "write a circuit file as Numba or C source, or for a prover"),
    "influence": ("circuitc.cli.influence", "find the texts and the words that taught a language model"),
    "sketch": ("circuitc.cli.sketch", "predict what deleting training data would do"),
    "model": ("circuitc.cli.model", "keep a model that honours deletion requests, with certificates"),
}


def _print_any_text() -> None:
    """Files and pipes get UTF-8, so that ids arrive whole. A terminal gets escapes for what it lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")


def main(argv: Sequence[str] | None = None) -> int:
    _print_any_text()
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="circuitc", description="A compiler for arithmetic circuits.")
    parser.add_argument("--version", action="version", version=f"circuitc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    try:
        for name, (module, summary) in COMMANDS.items():
            command = commands.add_parser(name, help=summary, description=summary)
            if words[:1] == [name]:  # the other commands' imports would only slow this one down
                importlib.import_module(module).configure(command)
        arguments = parser.parse_args(words)
        return arguments.handler(arguments) or 0
    except BrokenPipeError:
        sys.stderr.close()
        return 1
    except (CircuitError, OSError) as error:
        print(f"circuitc: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("circuitc: interrupted", file=sys.stderr)
        return 130

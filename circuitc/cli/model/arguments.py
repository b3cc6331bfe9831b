"""The actions of `circuitc model`, and their arguments."""

import argparse
import functools
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from circuitc.backends.memory import within_memory
from circuitc.cli.model import changing, fitting, reading
from circuitc.ir.errors import NumericalError
from circuitc.removal.accounting.settings import Settings
from circuitc.removal.model.problem import ScaleError

Handler = Callable[[argparse.Namespace], int | None]


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(
        handler: Handler, summary: str, table: bool = False, ids: bool = False
    ) -> argparse.ArgumentParser:
        command = actions.add_parser(handler.__name__, help=summary, description=summary)
        command.set_defaults(handler=functools.partial(_run, handler))
        if handler is not fitting.fit:
            command.add_argument("store", metavar="STORE", type=Path)
        if table:
            command.add_argument(
                "data", metavar="DATA", type=Path, help="CSV, JSON lines, xlsx, Parquet, Feather or NPZ"
            )
            command.add_argument(
                "--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,"
            )
        if ids:
            command.add_argument(
                "--key-file", type=Path, metavar="FILE", help="the secret key that hashes the ids"
            )
        command.add_argument("--json", action="store_true", help="print JSON")
        return command

    _fit_arguments(action(fitting.fit, "train on a table, and write a new store", table=True, ids=True))
    _remove_arguments(action(changing.remove, "remove every row of some ids, in one transaction", ids=True))
    _add_arguments(action(changing.add, "learn from the rows of another table", table=True, ids=True))
    _update_arguments(
        action(changing.update, "replace some ids' rows by those of a table", table=True, ids=True)
    )
    command = action(changing.replay, "make another store's removals in a restored backup", ids=True)
    command.add_argument("source", metavar="SOURCE", type=Path, help="the later store, or its saved receipts")
    command.add_argument("--dry-run", action="store_true", help="show what would be removed")
    _settings(action(fitting.refit, "train again with other settings, and keep the rows and receipts"))
    action(changing.rebuild, "rebuild the private working state, which completes an erasure that is owed")
    command = action(reading.receipt, "print the receipt to hand to the person with a removed id", ids=True)
    command.add_argument("id", metavar="ID")
    command = action(reading.status, "show the model and its certificate")
    command.add_argument("--receipts", action="store_true", help="list every receipt")
    command = action(reading.verify, "check the checksums, the chain of receipts and the certificate")
    command.add_argument("--hash", help="a hash that was handed out earlier, which the chain must hold")
    command = action(reading.evaluate, "score a store or an export on a held-out table", table=True)
    command.add_argument("--label", metavar="COL", help="the column of labels (default: as in the fit)")
    command.add_argument(
        "--lam", nargs="+", action="extend", type=float, default=[], help="also try these λ, and keep none"
    )
    command = action(reading.weights, "list what some values add to the score of a store or an export")
    command.add_argument("values", nargs="+", default=[], metavar="COL=VALUE").required = False
    command.add_argument("-f", "--file", type=Path, help="a table, whose columns' distinct values are listed")
    command = action(reading.predict, "predict a table's rows as CSV, from a store or an export", table=True)
    command.add_argument("-o", "--output", type=Path)
    command.add_argument("--probabilities", action="store_true", help="add each class's probability")
    command = action(reading.export, "write the released weights, and nothing private")
    command.add_argument("-o", "--output", required=True, type=Path, help="a .json or .npz file")


def _run(handler: Handler, arguments: argparse.Namespace) -> int | None:
    """Put the library's warnings and advice in the command line's terms."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *_: print(f"circuitc: warning: {message}", file=sys.stderr)
        try:
            with within_memory(
                "there is not enough memory for this table or this width; nothing was changed"
            ):
                return handler(arguments)
        except ScaleError as error:
            raise NumericalError(f"{error.cause}. Fit with --encode, or raise --lam or --sigma") from None


def _fit_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--label", required=True, metavar="COL", help="the column to predict")
    add("--id", metavar="COL", help="the column that names each row's owner (default: row numbers from 0)")
    add("-o", "--output", required=True, metavar="STORE", type=Path)
    add(
        "--ignore",
        nargs="+",
        action="extend",
        default=[],
        metavar="COL",
        help="columns that are not features",
    )
    add("--weight", metavar="COL", help="the column of sample weights")
    add("--loss", choices=["logistic", "squared"], default="logistic", help="squared fits a number")
    add(
        "--encode",
        action=argparse.BooleanOptionalAction,
        help="(default: unless it is hundreds of numbered columns of numbers)",
    )
    add("--schema", type=Path, metavar="FILE", help="TOML or JSON that gives some columns' kinds")
    add("--width", type=int, help="the number of features that the encoding has (default: by the columns)")
    add("--hash-ids", action="store_true", help="keep ids only as keyed hashes")
    add("--seed", type=int, help="make the noise repeatable, and so no longer secret")
    _settings(command)


def _settings(command: argparse.ArgumentParser) -> None:
    """Whatever is not given stays None, so that `refit` leaves it as it is."""
    add = command.add_argument_group("settings").add_argument
    add("--classes", nargs="+", metavar="NAME", help="declare the classes, so that one may lose all its rows")
    add("--class-weight", nargs="+", metavar="NAME=WEIGHT", help="declare the weights of some classes")
    add(
        "--multi-class",
        choices=["ovr", "multinomial"],
        help="a head for each class, or one softmax (at first, where the other settings allow)",
    )
    add("--lam", type=float, help="the regularisation λ, which is multiplied by the number of rows")
    add(
        "--ridge",
        type=float,
        help="regularisation that does not grow with the rows (0 if you give --lam alone)",
    )
    add("--epsilon", type=float, help=f"(at first {Settings.epsilon})")
    add("--delta", type=float, help=f"0 gives pure ε (at first {Settings.delta})")
    add(
        "--intercept",
        dest="fit_intercept",
        action=argparse.BooleanOptionalAction,
        help="(at first there is one)",
    )
    add("--accounting", choices=["measured", "paper"], help=f"(at first {Settings.accounting})")
    add("--sigma", type=float, help="the noise's scale (at first small enough to cost no visible accuracy)")
    add("--bound", choices=["corollary", "taylor"], help="what `paper` charges")
    add("--negative-rate", type=float, help="the share of negatives that each head keeps")


def _remove_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    # With nargs="*", argparse would not look for ids after an option.
    add("ids", nargs="+", default=[], metavar="ID").required = False
    add(
        "-f",
        "--file",
        "--ids-file",
        action="append",
        default=[],
        help="ids, one a line or in a table; - is standard input",
    )
    add("--dry-run", action="store_true", help="show what would be removed, and change nothing")
    add("--skip-unknown", action="store_true", help="report ids that no row has, and remove the others")
    add(
        "--remember",
        action="store_true",
        help="record ids that no row has yet, so that their rows are refused",
    )
    _defer_argument(command)


def _add_arguments(command: argparse.ArgumentParser) -> None:
    _row_arguments(command)
    command.add_argument("--allow-removed", action="store_true", help="take back ids that were removed")


def _update_arguments(command: argparse.ArgumentParser) -> None:
    _row_arguments(command)
    command.add_argument("--add-new", action="store_true", help="also add the rows of ids that have none yet")
    _defer_argument(command)


def _row_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    for name, content in (("label", "labels"), ("id", "ids"), ("weight", "sample weights")):
        add(f"--{name}", metavar="COL", help=f"the column of {content} (default: as in the fit)")
    add("--skip-removed", action="store_true", help="leave out the people who were removed, and list them")


def _defer_argument(command: argparse.ArgumentParser) -> None:
    command.add_argument("--defer-erasure", action="store_true", help="leave the erasure owed, for `rebuild`")

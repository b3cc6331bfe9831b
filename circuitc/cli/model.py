"""`circuitc model`: keep a model that honours deletion requests."""

import argparse
import csv
import io
import json
import re
import sys
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

from circuitc.backends.files import atomic_write
from circuitc.ir.errors import InputError
from circuitc.removal.settings import Settings
from circuitc.removal.store.database import require_free
from circuitc.removal.store.release import probabilities
from circuitc.removal.store.store import ModelStore
from circuitc.tables import read_table
from circuitc.tables.decoding import decode
from circuitc.tables.table import folded

Arguments = argparse.Namespace
_PARAMETERS = ("lam", "epsilon", "delta", "fit_intercept", "accounting", "sigma", "bound", "negative_rate")


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(handler: Callable[[Arguments], int | None], summary: str) -> argparse.ArgumentParser:
        command = actions.add_parser(handler.__name__, help=summary, description=summary)
        command.set_defaults(handler=handler)
        if handler is not fit:
            command.add_argument("store", metavar="STORE", type=Path)
        if handler in (fit, predict):
            command.add_argument("data", metavar="DATA", type=Path, help="CSV, TSV, Parquet or NPZ")
            command.add_argument(
                "--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,"
            )
        command.add_argument("--json", action="store_true", help="print JSON")
        return command

    command = action(fit, "train on a table, and write a new store")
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
    add("--loss", choices=["logistic", "squared"], default="logistic", help="squared fits a number")
    add("--classes", nargs="+", metavar="NAME", help="declare the classes, so that one may lose all its rows")
    add("--lam", type=float, default=Settings.lam, help="the regularisation λ (default: %(default)s)")
    add("--epsilon", type=float, default=Settings.epsilon, help="(default: %(default)s)")
    add("--delta", type=float, default=Settings.delta, help="0 gives pure ε (default: %(default)s)")
    add("--intercept", dest="fit_intercept", action=argparse.BooleanOptionalAction, default=True)
    add("--accounting", choices=["measured", "paper"], default=Settings.accounting)
    add("--sigma", type=float, help="the noise's scale (default: small enough to cost no visible accuracy)")
    add("--bound", choices=["corollary", "taylor"], default=Settings.bound, help="what `paper` charges")
    add("--negative-rate", type=float, default=1.0, help="the share of negatives that each head keeps")
    add("--seed", type=int, help="make the noise repeatable, and so no longer secret")
    command = action(remove, "remove every row of some ids, in one transaction")
    # With nargs="*", argparse would not look for ids after an option.
    command.add_argument("ids", nargs="+", default=[], metavar="ID").required = False
    command.add_argument(
        "-f", "--file", "--ids-file", help="ids, one a line or in a table; - is standard input"
    )
    action(status, "show the model and its certificate").add_argument(
        "--receipts", action="store_true", help="list every receipt"
    )
    action(verify, "recompute the residual from the remaining rows, and check the certificate")
    action(rebuild, "rebuild the private working state from the remaining rows")
    action(predict, "predict a table's rows, as CSV").add_argument("-o", "--output", type=Path)
    action(export, "write the released weights, and nothing private").add_argument(
        "-o", "--output", required=True, type=Path, help="a .json or .npz file"
    )


def fit(arguments: Arguments) -> None:
    parameters = {name: getattr(arguments, name) for name in _PARAMETERS}
    Settings(**parameters)  # refuse bad ones before a long read
    require_free(arguments.output)
    table = read_table(arguments.data, [arguments.label, arguments.id], arguments.decimal)
    names = table.names_except(arguments.label, arguments.id, *arguments.ignore)
    if not names:
        raise InputError(f"{arguments.data} has no column left for a feature")
    try:
        features = table.numbers(names)
    except InputError as error:
        raise InputError(f"{error}. To leave a column out, name it after --ignore") from None
    numeric = arguments.loss == "squared"
    labels = table.numbers([arguments.label])[:, 0] if numeric else table.labels(arguments.label)
    if not numeric and not arguments.classes:
        _require_distinct(labels)
    with ModelStore.create(
        arguments.output,
        features,
        labels,
        table.text(arguments.id) if arguments.id else None,
        loss=arguments.loss,
        feature_names=names,
        id_name=table.find(arguments.id) if arguments.id else None,
        classes=arguments.classes,
        random_state=arguments.seed,
        **parameters,
    ) as store:
        _show(arguments, store.status())


def remove(arguments: Arguments) -> None:
    with ModelStore(arguments.store) as store:
        ids = [id_.strip() for id_ in arguments.ids]
        if arguments.file:
            ids += _read_ids(arguments.file, store.status()["id"])
        if not ids:
            raise InputError("there is no id to remove; name some, or give a file of them with --file")
        _show(arguments, store.remove(ids).as_json())


def status(arguments: Arguments) -> None:
    with ModelStore(arguments.store) as store:
        if not arguments.receipts:
            return _show(arguments, store.status())
        receipts = store.receipts()
        print(json.dumps(receipts) if arguments.json else "\n\n".join(map(_as_text, receipts)))


def verify(arguments: Arguments) -> int:
    with ModelStore(arguments.store) as store:
        audit = store.verify()
    _show(arguments, {"ok": audit.ok, **audit._asdict()})
    return int(not audit.ok)


def rebuild(arguments: Arguments) -> None:
    with ModelStore(arguments.store) as store:
        _show(arguments, store.rebuild().as_json())


def predict(arguments: Arguments) -> None:
    _require_other(arguments.output, arguments.store, arguments.data)
    with ModelStore(arguments.store) as store:
        release, id_name = store.release(), store.status()["id"]
    table = read_table(arguments.data, release.features, arguments.decimal)
    features = table.numbers(release.features)
    columns = {"id": table.text(id_name)} if id_name and id_name in table else {}
    columns["prediction"] = release.predict(features).tolist()
    if release.classes is not None:
        columns["probability"] = probabilities(release.scores(features)).max(axis=1).tolist()
    rows = list(zip(*columns.values()))
    text = io.StringIO()
    if arguments.json:
        print(json.dumps([dict(zip(columns, row)) for row in rows]), file=text)
    else:
        csv.writer(text, lineterminator="\n").writerows([columns, *(map(_inert, row) for row in rows)])
    if arguments.output is None:
        sys.stdout.write(text.getvalue())
    else:
        with atomic_write(arguments.output) as file:
            file.write(text.getvalue().encode())


def export(arguments: Arguments) -> None:
    _require_other(arguments.output, arguments.store)
    with ModelStore(arguments.store) as store:
        release = store.release()
    release.save(arguments.output)
    _show(arguments, {"written": str(arguments.output), "epsilon": release.epsilon, "delta": release.delta})


def _read_ids(source: str, id_name: str | None) -> list[str]:
    """A table's id column if it has one, and otherwise a whole line for each id."""
    content = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    binary = content.startswith((b"PAR1", b"PK\3\4"))
    lines = [] if binary else [line.strip() for line in decode(content, source).splitlines() if line.strip()]
    name = id_name or "id"
    headers = [[folded(cell.strip(' "')) for cell in re.split("[,;\t|]", line)] for line in lines[:10]]
    if source != "-" and (binary or any(folded(name) in cells for cells in headers)):
        return read_table(source, [name]).text(name)
    lines = lines[1:] if headers[:1] == [[folded(name)]] else lines
    return [line[1:-1].replace('""', '"') if re.fullmatch('".*"', line) else line for line in lines]


def _require_distinct(labels: Iterable[str]) -> None:
    """Two spellings of one class would silently become two classes."""
    spellings: dict[object, str] = {}
    for label in dict.fromkeys(labels):
        key = Decimal(label) if re.fullmatch(r"[+-]?\d+(\.\d*)?", label) else folded(label).rstrip(".")
        if spellings.setdefault(key, label) != label:
            raise InputError(
                f"the labels {spellings[key]!r} and {label!r} may be one class; "
                "spell them alike, or list every class after --classes"
            )


def _require_other(output: Path | None, *inputs: Path) -> None:
    if (
        output is not None
        and output.exists()
        and any(path.exists() and output.samefile(path) for path in inputs)
    ):
        raise InputError(f"writing {output} would destroy an input; choose another name")


def _inert(cell: Any) -> Any:
    """Keep a spreadsheet from reading text as a formula."""
    risky = (
        isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) and not re.fullmatch(r"[+-][\d.]+", cell)
    )
    return f"'{cell}" if risky else cell


def _show(arguments: Arguments, result: dict[str, Any]) -> None:
    print(json.dumps(result) if arguments.json else _as_text(result))


def _as_text(result: dict[str, Any]) -> str:
    def word(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key} {word(entry)}" for key, entry in value.items())
        if isinstance(value, list):
            return ", ".join(map(word, value))
        if isinstance(value, bool):
            return "yes" if value else "no"
        text = f"{value:.6g}" if isinstance(value, float) else str(value)
        return text if text.isprintable() else repr(text)

    shown = {key: value for key, value in result.items() if value not in (None, [])}
    return "\n".join(f"{key.replace('_', ' '):<16} {word(value)}" for key, value in shown.items())

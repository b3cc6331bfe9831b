"""The actions that leave a store's model as it is."""

import json
import math
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.backends.files import atomic_write
from circuitc.cli.model.columns import labels_of
from circuitc.cli.model.id_files import read_key
from circuitc.cli.model.printing import as_csv, as_grid, as_lines, show
from circuitc.ir.errors import InputError
from circuitc.removal.store.release import Release, is_export
from circuitc.removal.store.store import ModelStore
from circuitc.tables import read_table

_ROWS_AT_ONCE = 1 << 14


def status(arguments: Namespace) -> None:
    with ModelStore(arguments.store) as store:
        if not arguments.receipts:
            return show(arguments, store.status())
        receipts = store.receipts()
        print(json.dumps(receipts) if arguments.json else "\n\n".join(map(as_lines, receipts)))


def receipt(arguments: Namespace) -> None:
    with ModelStore(arguments.store, id_key=read_key(arguments.key_file)) as store:
        show(arguments, store.receipt_for(arguments.id.strip()))


def verify(arguments: Namespace) -> int:
    with ModelStore(arguments.store) as store:
        audit = store.verify()
        if (
            audit.ok
            and arguments.hash
            and all(own["hash"] != arguments.hash.strip() for own in store.receipts())
        ):
            audit.problems.append("no receipt has that hash, so this is an older copy or another store")
    residual = audit.residual if math.isfinite(audit.residual) else None
    show(arguments, {"ok": audit.ok, **audit._asdict(), "residual": residual})
    return int(not audit.ok)


def predict(arguments: Namespace) -> None:
    _require_other(arguments.output, arguments.store, arguments.data)
    release = _release(arguments.store)
    table = read_table(arguments.data, release.features, arguments.decimal)
    columns: dict[str, Any] = {}
    if release.classes is None and not arguments.probabilities:
        columns["prediction"] = release.predict(table)
    else:
        shares, classes = release.predict_proba(table), release.classes or []
        columns["prediction"] = np.array(classes, object)[shares.argmax(axis=1)]
        columns["probability"] = shares.max(axis=1)
        if arguments.probabilities:
            columns.update({f"probability_{name}": own for name, own in zip(classes, shares.T)})
    if release.id and release.id in table:
        columns = {"id": np.array(table.ids(release.id, missing=False), object), **columns}
    parts = _written(columns, len(table), arguments.json)
    if arguments.output is None:
        sys.stdout.writelines(parts)
    else:
        with atomic_write(arguments.output) as file:
            file.writelines(part.encode() for part in parts)


def _written(columns: dict[str, np.ndarray], count: int, as_json: bool) -> Iterator[str]:
    yield "[" if as_json else as_csv([columns])
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = zip(*(column[start : start + _ROWS_AT_ONCE].tolist() for column in columns.values()))
        if as_json:
            yield ", " * bool(start) + json.dumps([dict(zip(columns, row)) for row in rows])[1:-1]
        else:
            yield as_csv(rows)
    yield "]\n" if as_json else ""


def evaluate(arguments: Namespace) -> None:
    release = _release(arguments.store)
    if arguments.lam and is_export(arguments.store):
        raise InputError("trying another λ needs the rows, which an export lacks; give the store")
    if (label := arguments.label or release.label) is None:
        raise InputError("the model does not know which column holds the label; name it with --label")
    table = read_table(arguments.data, [label, *release.features], arguments.decimal)
    table.expect_marks(release.decimals or {})
    labels = labels_of(table, label, release.loss)
    if not arguments.lam:
        return show(arguments, release.evaluate(table, labels))
    with ModelStore(arguments.store) as store:
        results = store.evaluate(table, labels, arguments.lam)
    print(json.dumps(results) if arguments.json else as_grid(results))


def weights(arguments: Namespace) -> None:
    release = _release(arguments.store)
    values: dict[str, list[str]] = {}
    for word in arguments.values:
        column, sign, value = word.partition("=")
        if not sign:
            raise InputError(f"give a value for the column {word!r}, as in {word}=1")
        values.setdefault(column, []).append(value)
    if arguments.file:
        table = read_table(arguments.file, release.features)
        for column in filter(table.__contains__, release.features):
            cells = table.distinct(column)[1]
            if table.typed_numbers(column) is not None:  # `distinct` writes them with a point
                cells = [cell.replace(".", (release.decimals or {}).get(column, ".")) for cell in cells]
            values.setdefault(column, []).extend(cells)
    if not values:
        raise InputError("the model keeps no list of values; name some, as in plan=basic, or give a --file")
    heads = release.classes[-len(release.coef) :] if release.classes else []
    keys = [f"weight_{name}" for name in heads] or ["weight"]
    rows = [
        {"column": column, "value": value, **dict(zip(keys, own))}
        for column, cells in values.items()
        for value, own in zip(cells, release.weights(column, cells).tolist())
    ]
    sys.stdout.write(
        json.dumps(rows) + "\n" if arguments.json else as_csv([rows[0], *map(dict.values, rows)])
    )


def export(arguments: Namespace) -> None:
    _require_other(arguments.output, arguments.store)
    with ModelStore(arguments.store) as store:
        release, now = store.export(arguments.output), store.status()
    guarantee = {key: getattr(release, key) for key in ("epsilon", "delta", "seeded")}
    composed = {key: now[key] for key in ("exported_releases", "composed_epsilon", "composed_delta")}
    show(arguments, {"written": str(arguments.output), **guarantee, **composed})


def _release(path: Path) -> Release:
    if is_export(path):
        return Release.load(path)
    with ModelStore(path) as store:
        return store.release()


def _require_other(output: Path | None, *inputs: Path) -> None:
    if (
        output is not None
        and output.exists()
        and any(path.exists() and output.samefile(path) for path in inputs)
    ):
        raise InputError(f"writing {output} would destroy an input; choose another name")

"""The actions that leave a store's model as it is."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.backends.files import atomic_write
from circuitc.cli.model.id_files import read_key
from circuitc.cli.model.printing import as_csv, as_lines, show
from circuitc.ir.errors import InputError
from circuitc.removal.store.release import Release, is_export
from circuitc.removal.store.store import ModelStore
from circuitc.tables import read_table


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
    show(arguments, {"ok": audit.ok, **audit._asdict()})
    return int(not audit.ok)


def predict(arguments: Namespace) -> None:
    _require_other(arguments.output, arguments.store, arguments.data)
    if is_export(arguments.store):
        release = Release.load(arguments.store)
    else:
        with ModelStore(arguments.store) as store:
            release = store.release()
    table = read_table(arguments.data, release.features, arguments.decimal)
    columns: dict[str, Any] = {"id": table.text(release.id)} if release.id and release.id in table else {}
    if release.classes is None and not arguments.probabilities:
        columns["prediction"] = release.predict(table).tolist()
    else:
        shares, classes = release.predict_proba(table), release.classes or []
        columns["prediction"] = np.take(classes, shares.argmax(axis=1)).tolist()
        columns["probability"] = shares.max(axis=1).tolist()
        if arguments.probabilities:
            columns.update({f"probability_{name}": own for name, own in zip(classes, shares.T.tolist())})
    rows = [dict(zip(columns, row)) for row in zip(*columns.values())]
    text = json.dumps(rows) + "\n" if arguments.json else as_csv(rows)
    if arguments.output is None:
        sys.stdout.write(text)
    else:
        with atomic_write(arguments.output) as file:
            file.write(text.encode())


def export(arguments: Namespace) -> None:
    _require_other(arguments.output, arguments.store)
    with ModelStore(arguments.store) as store:
        release, now = store.export(arguments.output), store.status()
    guarantee = {key: getattr(release, key) for key in ("epsilon", "delta", "seeded")}
    composed = {key: now[key] for key in ("exported_releases", "composed_epsilon", "composed_delta")}
    show(arguments, {"written": str(arguments.output), **guarantee, **composed})


def _require_other(output: Path | None, *inputs: Path) -> None:
    if (
        output is not None
        and output.exists()
        and any(path.exists() and output.samefile(path) for path in inputs)
    ):
        raise InputError(f"writing {output} would destroy an input; choose another name")

"""The actions that change a store's rows."""

import contextlib
import warnings
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from circuitc.cli.model.columns import labels_of, weights_of
from circuitc.cli.model.id_files import read_ids, read_key
from circuitc.cli.model.printing import show
from circuitc.ir.errors import InputError
from circuitc.removal.store.store import ModelStore
from circuitc.tables import read_table


def remove(arguments: Namespace) -> int:
    with _opened(arguments) as store:
        ids = [id_.strip() for id_ in arguments.ids]
        for source in arguments.file:
            ids += read_ids(source, store, arguments.remember)
        if not ids:
            raise InputError("there is no id to remove; name some, or give a file of them with --file")
        options = {name: getattr(arguments, name) for name in ("skip_unknown", "dry_run", "remember")}
        receipt = store.remove(ids, erase=not arguments.defer_erasure, **options)
        show(arguments, {**receipt.as_json(), **_owed(store)})
    return int(not (receipt.ids or receipt.already_removed or receipt.remembered))


def add(arguments: Namespace) -> None:
    with _opened(arguments) as store:
        options = {name: getattr(arguments, name) for name in ("allow_removed", "skip_removed")}
        show(arguments, store.add(*_rows(arguments, store), **options).as_json())


def update(arguments: Namespace) -> None:
    with _opened(arguments) as store:
        if store.description.numbered and not arguments.id:
            raise InputError("the store's ids are row numbers; name the column that holds them with --id")
        options = {name: getattr(arguments, name) for name in ("add_new", "skip_removed")}
        receipt = store.update(*_rows(arguments, store), erase=not arguments.defer_erasure, **options)
        show(arguments, {**receipt.as_json(), **_owed(store)})


def replay(arguments: Namespace) -> None:
    with _opened(arguments) as store:
        receipt = store.replay(arguments.source, dry_run=arguments.dry_run)
    if not (receipt.ids or receipt.remembered):
        warnings.warn(
            f"{arguments.source} has no removal that the store lacks, so nobody was removed", stacklevel=1
        )
    show(arguments, receipt.as_json())


def rebuild(arguments: Namespace) -> None:
    with ModelStore(arguments.store) as store:
        show(arguments, store.rebuild().as_json())


@contextlib.contextmanager
def _opened(arguments: Namespace) -> Iterator[ModelStore]:
    """An action erases within its own transaction, or not at all."""
    store = ModelStore(arguments.store, id_key=read_key(arguments.key_file))
    try:
        yield store
    finally:
        store.close(erase=False)


def _owed(store: ModelStore) -> dict[str, bool]:
    return {"erasure_owed": store.status()["erasure_owed"]}


def _rows(arguments: Namespace, store: ModelStore) -> tuple[Any, Any, Any, Any]:
    """A table, and its labels, ids and weights."""
    described = store.description
    label, id_name, weight = (
        getattr(arguments, role) or getattr(described, role) for role in ("label", "id", "weight")
    )
    if label is None or (id_name is None and not described.numbered):
        role = "label" if label is None else "id"
        raise InputError(f"the store does not know which column holds the {role}; name it with --{role}")
    table = read_table(arguments.data, [label, id_name, *described.features], arguments.decimal)
    table.expect_marks(described.decimals or {})
    ids = table.ids(id_name) if id_name else None
    return table, labels_of(table, label, described.loss), ids, weights_of(table, weight)

"""The actions that make or change a store."""

import dataclasses
import json
import re
import tomllib
import warnings
from argparse import Namespace
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

from circuitc.cli.model.id_files import read_ids, read_key
from circuitc.cli.model.printing import show
from circuitc.ir.errors import FormatError, InputError
from circuitc.removal.accounting.settings import Settings
from circuitc.removal.encoding.cells import NUMERIC, Column, read_cells
from circuitc.removal.model.owners import id_columns
from circuitc.removal.store.database import require_free
from circuitc.removal.store.description import settings_from
from circuitc.removal.store.store import ModelStore
from circuitc.tables import Table, read_table
from circuitc.tables.decoding import decode
from circuitc.tables.table import folded

_SETTINGS = [field.name for field in dataclasses.fields(Settings)]


def fit(arguments: Namespace) -> None:
    settings = {"fit_intercept": True, **_given(arguments, _SETTINGS)}
    settings_from(settings)  # refuse bad ones before a long read
    require_free(arguments.output)
    roles = {"label_name": arguments.label, "id_name": arguments.id, "weight_name": arguments.weight}
    table = read_table(arguments.data, roles.values(), arguments.decimal)
    names = table.names_except(*roles.values(), *arguments.ignore)
    if not names:
        raise InputError(f"{arguments.data} has no column left for a feature")
    if not arguments.id and (likely := id_columns(table.names)):
        warnings.warn(
            f"ids are row numbers from 0, not the values of the column {likely[0]!r}; "
            f"to remove by those, fit with --id {likely[0]}",
            stacklevel=1,
        )
    labels = _labels(table, arguments.label, arguments.loss)
    if arguments.loss != "squared" and not arguments.classes:
        _require_distinct(labels)
    features, encoding = _features(table, names, arguments)
    columns: dict[str, Any] = {role: name and table.find(name) for role, name in roles.items()}
    with ModelStore.create(
        arguments.output,
        features,
        labels,
        table.text(arguments.id) if arguments.id else None,
        loss=arguments.loss,
        feature_names=names,
        random_state=arguments.seed,
        sample_weight=_weights(table, arguments.weight),
        hash_ids=arguments.hash_ids,
        id_key=read_key(arguments.key_file),
        **columns,
        **encoding,
        **_declared_classes(arguments),
        **settings,
    ) as store:
        show(arguments, store.status())


def remove(arguments: Namespace) -> None:
    with ModelStore(arguments.store, id_key=read_key(arguments.key_file)) as store:
        ids = [id_.strip() for id_ in arguments.ids]
        if arguments.file:
            ids += read_ids(arguments.file, store)
        if not ids:
            raise InputError("there is no id to remove; name some, or give a file of them with --file")
        receipt = store.remove(
            ids, skip_unknown=arguments.skip_unknown, dry_run=arguments.dry_run, erase=True
        )
    show(arguments, receipt.as_json())


def add(arguments: Namespace) -> None:
    with ModelStore(arguments.store, id_key=read_key(arguments.key_file)) as store:
        described = store.description
        label, id_name, weight = (
            getattr(arguments, role) or getattr(described, role) for role in ("label", "id", "weight")
        )
        if label is None or (id_name is None and not described.numbered):
            role = "label" if label is None else "id"
            raise InputError(f"the store does not know which column holds the {role}; name it with --{role}")
        table = read_table(arguments.data, [label, id_name, *described.features], arguments.decimal)
        labels, ids = _labels(table, label, described.loss), table.text(id_name) if id_name else None
        receipt = store.add(
            table, labels, ids, _weights(table, weight), allow_removed=arguments.allow_removed
        )
    show(arguments, receipt.as_json())


def refit(arguments: Namespace) -> None:
    with ModelStore(arguments.store) as store:
        store.refit(**_given(arguments, _SETTINGS), **_declared_classes(arguments))
        show(arguments, store.status())


def rebuild(arguments: Namespace) -> None:
    with ModelStore(arguments.store) as store:
        show(arguments, store.rebuild().as_json())


def _given(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names if vars(arguments).get(name) is not None}


def _declared_classes(arguments: Namespace) -> dict[str, Any]:
    declared = _given(arguments, ["classes"])
    for word in arguments.class_weight or ():
        name, _, weight = word.rpartition("=")
        try:
            declared.setdefault("class_weight", {})[name] = float(weight)
        except ValueError:
            raise InputError(
                f"--class-weight takes NAME=WEIGHT, not {word!r}; weights that are fitted on the rows "
                "would remember a removed one"
            ) from None
    return declared


def _features(table: Table, names: list[str], arguments: Namespace) -> tuple[Any, dict[str, Any]]:
    """A matrix; or the table itself, with the options that encode it."""
    asked = arguments.encode or arguments.schema or arguments.width is not None
    if asked and arguments.encode is False:
        raise InputError("--schema and --width describe an encoding, so they do not go with --no-encode")
    if not asked:
        try:
            return table.numbers(names), {}
        except InputError as error:
            if arguments.encode is False:
                raise InputError(f"{error}. To leave a column out, name it after --ignore") from None
    return table, {"encode": True, "schema": _read_schema(arguments.schema), **_given(arguments, ["width"])}


def _read_schema(path: Path | None) -> dict[str, Any] | None:
    if path is None:
        return None
    text = decode(path.read_bytes(), str(path))
    try:
        return (
            json.loads(text) if text.lstrip().startswith("{") else tomllib.loads("\n".join(text.splitlines()))
        )
    except ValueError as error:
        raise FormatError(f'{path}: {error}; a schema has lines such as zip = "category"') from None


def _labels(table: Table, name: str, loss: str) -> Any:
    return _amounts(table, name) if loss == "squared" else table.labels(name)


def _weights(table: Table, name: str | None) -> Any:
    if name is None:
        return None
    weights = _amounts(table, name)
    if weights.min() < 0:
        raise InputError(f"{table.place(weights.argmin(), table.find(name))}: a weight cannot be negative")
    return weights


def _amounts(table: Table, name: str) -> Any:
    """A column of numbers, which may be money or percentages, and of which none is missing."""
    try:
        return table.numbers([name])[:, 0]
    except InputError:
        cells = read_cells(table, {name: Column()})[name]
        if not set(cells.kinds) <= set(NUMERIC):
            raise
        return cells.numbers[cells.codes]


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

"""The actions that train from the start, and the defaults that they choose."""

import collections
import dataclasses
import json
import re
import tomllib
import warnings
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from circuitc.cli.model.columns import labels_of, require_classes, weights_of
from circuitc.cli.model.id_files import read_key
from circuitc.cli.model.printing import show
from circuitc.ir.errors import FormatError, InputError
from circuitc.removal.accounting.settings import Settings
from circuitc.removal.model.owners import id_columns
from circuitc.removal.store.database import require_free
from circuitc.removal.store.description import allows_softmax, settings_from
from circuitc.removal.store.store import ModelStore, beats_a_constant
from circuitc.tables import Table, read_table
from circuitc.tables.decoding import decode

_SETTINGS = [field.name for field in dataclasses.fields(Settings)]
# No default depends on a row. None was chosen on the fresh tables of benchmarks/store_accuracy.py.
_PENALTIES = {"logistic": {"lam": 5e-5, "ridge": 0.2}, "squared": {"lam": 5e-5, "ridge": 1.0}}
_LONGEST_SERIES = 256
_FEATURES_PER_COLUMN, _LEAST_WIDTH, _MOST_WIDTH = 256, 1 << 12, 1 << 16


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
    elif not arguments.id and table.indexed:
        warnings.warn(
            "ids are row numbers from 0, not the values of the file's index, which has no name; to remove by "
            "those, give that column a name and fit with --id",
            stacklevel=1,
        )
    labels = labels_of(table, arguments.label, arguments.loss)
    if arguments.loss != "squared" and not arguments.classes:
        require_classes(labels, arguments.label)
    encoding = _encoding(table, names, arguments)
    if encoding and "lam" not in settings:
        settings = {**_PENALTIES[arguments.loss], **settings}
    if len(set(arguments.classes or labels)) > 2 and arguments.loss != "squared" and allows_softmax(settings):
        settings.setdefault("multi_class", "multinomial")
    columns: dict[str, Any] = {role: name and table.find(name) for role, name in roles.items()}
    with ModelStore.create(
        arguments.output,
        table,
        labels,
        table.ids(arguments.id) if arguments.id else None,
        loss=arguments.loss,
        feature_names=names,
        random_state=arguments.seed,
        sample_weight=weights_of(table, arguments.weight),
        hash_ids=arguments.hash_ids,
        id_key=read_key(arguments.key_file),
        **columns,
        **encoding,
        **_declared_classes(arguments),
        **settings,
    ) as store:
        del table, labels
        if not beats_a_constant(store):
            warnings.warn(
                "the model predicts no better than a constant would; look at how the columns were read, and "
                "score it on other rows with `circuitc model evaluate`",
                stacklevel=1,
            )
        show(arguments, store.status())


def refit(arguments: Namespace) -> None:
    with ModelStore(arguments.store) as store:
        store.refit(**_given(arguments, _SETTINGS), **_declared_classes(arguments))
        show(arguments, store.status())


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


def _encoding(table: Table, names: list[str], arguments: Namespace) -> dict[str, Any]:
    """The options that encode the table, or none if its numbers are the features."""
    asked = arguments.encode or arguments.schema or arguments.width is not None
    if asked and arguments.encode is False:
        raise InputError("--schema and --width describe an encoding, so they do not go with --no-encode")
    # In `paper` accounting, each feature more adds to the noise in the objective, and to a request's cost.
    plain = _are_features(names) or arguments.accounting == "paper"
    if arguments.encode is False or (plain and not asked):
        try:
            table.numbers(names)
            return {}
        except InputError as error:
            if arguments.encode is False:
                raise InputError(f"{error}. To leave a column out, name it after --ignore") from None
    width = min(max(_FEATURES_PER_COLUMN * len(names), _LEAST_WIDTH), _MOST_WIDTH)
    options = {
        "encode": True,
        "encoding_version": 2,
        "width": width,
        "schema": _read_schema(arguments.schema),
    }
    return {**options, **_given(arguments, ["width"])}


def _are_features(names: list[str]) -> bool:
    """Hundreds of columns that only a number tells apart are pixels or an embedding, which share a scale."""
    stems = collections.Counter(re.sub(r"\d+", "", name) for name in names)
    return max(stems.values()) > _LONGEST_SERIES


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

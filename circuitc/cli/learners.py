"""For `circuitc sketch`: learners and measurements from a text file, a table or a Python file.

A *recipe* holds the options that made a learner. It is kept in the sketch, so that later commands can
read queries in the same way and rebuild the same learner.
"""

import contextlib
import re
import runpy
import sys
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from circuitc import optim
from circuitc.deletion.learner import Learner
from circuitc.ir.errors import InputError
from circuitc.models import microgpt, mlp, read_lines
from circuitc.models.text import normalise
from circuitc.training.batches import Batches
from circuitc.training.parameters import Measurement

Recipe = dict[str, Any]

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".npz")
_MOST_CLASSES = 1000


def kind_of(data: str, label: str | None) -> str:
    if _python_reference(data):
        return "python"
    if label is None and Path(data).suffix.lower() in TABLE_SUFFIXES:
        raise InputError(f"{data} is a table; name the column to predict with --label")
    return "text" if label is None else "table"


def load_learner(data: str, recipe: Recipe) -> Learner:
    if _python_reference(data):
        found = _from_python(data, "learner")
        learner = found if isinstance(found, Learner) or not callable(found) else found()
        if not isinstance(learner, Learner):
            raise InputError(f"{data} must define a cc.Learner, or a function that returns one")
        return learner
    if recipe["kind"] == "python":
        raise InputError(
            f"this sketch was made in Python, so its learner must come from a .py file, not {data}"
        )
    return _text_learner(data, recipe) if recipe["kind"] == "text" else _table_learner(data, recipe)


def _text_learner(data: str, recipe: Recipe) -> Learner:
    records = read_lines(data, recipe["keep_case"])
    longest = max(map(len, records))
    if longest >= recipe["block"]:
        note = (
            f"only the first {recipe['block']} characters of a line are learnt, and the longest has {longest}"
        )
        print(f"note: {note}; --block raises that", file=sys.stderr)
    return microgpt.learner(
        records,
        recipe["init"],
        **{name: recipe[name] for name in ("layers", "width", "heads", "block", "seed")},
        optimizer=optim.Adam(optim.linear_decay(_given(recipe, "rate", 0.01)), 0.85, 0.99, recipe["eps"]),
        batches=Batches(_given(recipe, "batch_size", 1), _given(recipe, "epochs", 1)),
        context={"recipe": recipe},
    )


def _table_learner(data: str, recipe: Recipe) -> Learner:
    from circuitc.tables import read_table

    label, owner = recipe["label"], recipe["id"]
    table = read_table(data, expected=[name for name in (label, owner) if name], decimal=recipe["decimal"])
    columns = table.names_except(label, owner)
    features = table.numbers(columns)
    classes, targets = np.unique(table.text(label), return_inverse=True)
    if not 2 <= len(classes) <= _MOST_CLASSES:
        raise InputError(f"--label needs 2 to {_MOST_CLASSES} classes, and {label!r} has {len(classes)}")
    _warn_of_misreadings(classes.tolist(), [] if owner else columns)
    centre, spread = features.mean(axis=0), np.where(np.ptp(features, axis=0) > 0, features.std(axis=0), 1)
    fitted = {
        "columns": columns,
        "classes": classes.tolist(),
        "centre": centre.tolist(),
        "spread": spread.tolist(),
    }
    return mlp.learner(
        (features - centre) / spread,
        targets,
        recipe["hidden"],
        seed=recipe["seed"],
        init=recipe["init"],
        optimizer=optim.SGD(
            optim.linear_decay(_given(recipe, "rate", 0.02)), momentum=0.8, weight_decay=1e-3
        ),
        batches=Batches(_given(recipe, "batch_size", 16), _given(recipe, "epochs", 4), recipe["seed"]),
        units=owner and table.text(owner),
        labels=None if owner else classes[targets].tolist(),
        context={
            "recipe": recipe | fitted,
            "group_names": {"data.1": [f"{label} is {own}" for own in classes]},
        },
    )


def _warn_of_misreadings(classes: list[str], features: list[str]) -> None:
    from circuitc.removal.model.owners import id_columns, likeness

    seen: dict[str, str] = {}
    for name in classes:
        if (first := seen.setdefault(likeness(name), name)) != name:
            warnings.warn(f"the labels {first!a} and {name!a} look alike, but are two classes", stacklevel=1)
    for name in id_columns(features):
        message = f"ids are row numbers from 0, and the column {name!r} is learnt as a feature; see --id"
        warnings.warn(message, stacklevel=1)


def _given(recipe: Recipe, name: str, default: Any) -> Any:
    return default if recipe[name] is None else recipe[name]


def recipe_of(context: dict[str, Any]) -> Recipe:
    return context.get("recipe") or {"kind": "python", "keep_case": True}


def load_query(query: str, context: dict[str, Any]) -> Measurement:
    """FILE.py:NAME; or for microgpt a text; or for a table's model a table, whose mean loss is measured."""
    recipe = recipe_of(context)
    if _python_reference(query):
        return _from_python(query, "query")
    if context.get("model") == "microgpt":
        return microgpt.loss_on(normalise(query, recipe["keep_case"]))
    if recipe["kind"] != "table":
        raise InputError(
            f"for this sketch a query is FILE.py:NAME, a function of the parameters, not {query!r}"
        )
    return mlp.loss_on(*_examples(query, recipe), mean=True)


def load_family(file: str, context: dict[str, Any]) -> Any:
    """The measurements of `--queries`: each line of a text file, or each row of a table and their mean."""
    recipe = recipe_of(context)
    if _python_reference(file):
        return _from_python(file, "queries")
    if context.get("model") == "microgpt":
        return microgpt.loss_on(read_lines(file, recipe["keep_case"]))
    if recipe["kind"] != "table":
        raise InputError(f"for this learner --queries is FILE.py:NAME, not {file!r}")
    examples = _examples(file, recipe)
    return [mlp.loss_on(*examples), mlp.loss_on(*examples, mean=True)]


def _examples(query: str, recipe: Recipe) -> tuple[np.ndarray, list[int]]:
    from circuitc.tables import read_table

    table = read_table(query, expected=[recipe["label"], *recipe["columns"]], decimal=recipe["decimal"])
    labels = table.text(recipe["label"])
    if unknown := sorted(set(labels) - set(recipe["classes"])):
        raise InputError(f"{query} has labels that the training data lacks: {unknown[:5]}")
    features = (table.numbers(recipe["columns"]) - recipe["centre"]) / recipe["spread"]
    return features, [recipe["classes"].index(label) for label in labels]


def _python_reference(text: str) -> tuple[str, str] | None:
    """(file, name) for FILE.py:NAME. FILE.py alone must exist, or it could be a text query."""
    file, _, name = text.rpartition(":")
    if file.endswith(".py") and name.isidentifier():
        return file, name
    return (text, "") if text.endswith(".py") and Path(text).is_file() else None


def _from_python(reference: str, default: str) -> Any:
    """Only a file that the user names on the command line is ever run; a sketch never names one."""
    file, name = _python_reference(reference) or ("", "")
    with _importable_from(Path(file).resolve().parent):
        namespace = runpy.run_path(file, run_name="circuitc_user_file")
    if (name or default) not in namespace:
        raise InputError(f"{file} does not define {name or default!r}")
    return namespace[name or default]


@contextlib.contextmanager
def _importable_from(folder: Path) -> Iterator[None]:
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def choose_units(
    words: Sequence[str], pattern: str | None, ids: Sequence[int | str], labels: Sequence[str], recipe: Recipe
) -> list[int | str]:
    """The ids that `words` name, and those whose label matches `pattern`. A line of text names itself."""
    by_id = {str(id_): id_ for id_ in ids}
    by_text: dict[str, list[int | str]] = {}
    for id_, label in zip(ids, labels) if recipe["kind"] != "table" else ():
        by_text.setdefault(label, []).append(id_)
    chosen: list[int | str] = []
    for word in words:
        lines = by_text.get(normalise(word, recipe["keep_case"]), [])
        if word in by_id and lines and lines != [by_id[word]]:
            raise InputError(f"{word!r} is both an id and a line's text; choose lines with --match")
        if word not in by_id and not lines:
            raise InputError(f"no unit has the id or text {word!r}; ids look like {list(ids[:3])}")
        chosen += lines or [by_id[word]]
    if pattern is not None:
        try:
            expression = re.compile(
                unicodedata.normalize("NFC", pattern), 0 if recipe["keep_case"] else re.IGNORECASE
            )
        except re.error as error:
            raise InputError(f"{pattern!r} is not a regular expression: {error}") from None
        matched = [id_ for id_, label in zip(ids, labels) if expression.search(label)]
        if not matched:
            raise InputError(f"the pattern {pattern!r} matches none of the {len(ids)} units")
        chosen += matched
    return list(dict.fromkeys(chosen))

"""`circuitc sketch`: build a deletion sketch, and ask it questions."""

import argparse
import dataclasses
import json
import math
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.checks import whole_number
from circuitc.cli.learners import (
    Recipe,
    choose_units,
    kind_of,
    load_family,
    load_learner,
    load_query,
    recipe_of,
)
from circuitc.deletion import api
from circuitc.deletion.learner import Learner
from circuitc.deletion.predicting.response import Response
from circuitc.deletion.prediction import UnreliablePrediction
from circuitc.deletion.sketches import ESTIMATORS, Sketch
from circuitc.deletion.validation import Validation
from circuitc.ir.errors import InputError
from circuitc.models import read_lines

Result = tuple[dict[str, Any], str]  # for --json, and for people

_DATA_HELP = "a text file with a record on each line, a table, or FILE.py[:NAME] that defines a learner"
_QUERY_HELP = "a text, a table of examples, or FILE.py:NAME, to suit the sketch"
_RECIPE = (
    *("rate", "batch_size", "epochs", "init", "seed"),
    *("keep_case", "layers", "width", "heads", "block", "eps"),
    *("label", "id", "decimal", "hidden"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="ACTION")

    def add(action: Callable[[argparse.Namespace], Result], summary: str, queries: str | None = None) -> Any:
        command = commands.add_parser(action.__name__, help=summary, description=summary)
        command.set_defaults(handler=lambda arguments: _show(action, arguments))
        command.add_argument("--json", action="store_true", help="print JSON")
        if action is not build:
            command.add_argument("sketch", help="a sketch file")
            repeated = {"action": "extend", "nargs": queries} if queries else {}
            command.add_argument("--query", required=True, help=_QUERY_HELP, **repeated)
        return command

    _configure_build(add(build, "sketch a training; run it again to resume, repair or extend the file"))
    predicting = add(predict, "predict each query's value without some data", queries="+")
    predicting.add_argument("--estimator", choices=ESTIMATORS, default=ESTIMATORS[0])
    ranking = add(top, "list the groups and units that matter most to a query")
    ranking.add_argument("-n", "--count", type=int, default=10, help="how many of each sign (default: 10)")
    checking = add(validate, "score the sketch against retraining on fresh deletions", queries="+")
    checking.add_argument("--data", required=True, help="what the sketch was built from")
    checking.add_argument("--size", type=int, default=10, help="units in each deletion (default: 10)")
    checking.add_argument("--sets", type=int, default=40, help="how many deletions (default: 40)")
    checking.add_argument("--seed", type=int, default=0)
    checking.add_argument("--groups", type=int, help="how many coherent deletions (default: as --sets)")
    checking.add_argument("--drop", action="store_true", help="drop the rows, and retrain with fresh seeds")
    checking.add_argument("--seeds", type=int, default=1, help="with --drop, seeds for each deletion")
    reporting = add(report, "write a self-contained HTML page about a query")
    reporting.add_argument("-o", "--output", required=True, metavar="FILE")
    reporting.add_argument(
        "--data", help="what the sketch was built from, to retrain along the deletion curve"
    )
    for command in (predicting, reporting):
        command.add_argument(
            "--delete", action="extend", nargs="+", default=[], metavar="ID", help="ids, or lines of text"
        )
        command.add_argument("--delete-file", metavar="FILE", help="a file with one of those on each line")
        command.add_argument("--match", metavar="REGEX", help="delete the units whose label matches")
        command.add_argument(
            "--group", action="append", default=[], metavar="NAME", help="delete a group that was declared"
        )


def _configure_build(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", help=_DATA_HELP)
    command.add_argument("-o", "--output", metavar="SKETCH", help="needed but for a dry run")
    command.add_argument("--dry-run", action="store_true", help="print the design, time, size and stability")
    design = command.add_argument_group("the sketch")
    design.add_argument(
        "--group",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="store a retraining without the ids, or lines of text, in a file",
    )
    design.add_argument(
        "--queries",
        metavar="FILE",
        help="hold only the influences on these: lines of text, a table of examples, or FILE.py:NAME",
    )
    design.add_argument("--seeds", type=int, default=1, help="average over this many seeds (default: 1)")
    design.add_argument("--at", type=float, default=0.0, help="with --queries, the downweight of the slopes")
    design.add_argument(
        "--passes", type=int, help="estimate the units' effects from this many reverse passes"
    )
    design.add_argument("--degree", type=int, default=3)
    design.add_argument("--directions", type=int, help="random directions (default: the design is chosen)")
    design.add_argument("--own-terms", action="store_true", help="add each unit's own terms")
    design.add_argument("--max-seconds", type=float, help="a budget of time")
    design.add_argument("--max-megabytes", type=float, help="a budget of size")
    design.add_argument("--seed", type=int, default=0)
    design.add_argument("--workers", type=int, help="threads (default: every core)")
    training = command.add_argument_group("training on text or a table")
    training.add_argument(
        "--rate", type=float, help="the first step's rate (default: 0.01 for text, 0.02 for a table)"
    )
    training.add_argument("--batch-size", type=int, help="default: 1 for text, 16 for a table")
    training.add_argument("--epochs", type=int, help="default: 1 for text, 4 for a table")
    training.add_argument("--init", metavar="FILE", help="initial weights: .npy, .npz or .safetensors")
    text = command.add_argument_group("text, learnt by microgpt")
    text.add_argument("--keep-case", action="store_true", help="do not turn capitals into small letters")
    for name, default in {"layers": 1, "width": 16, "heads": 4, "block": 16}.items():
        text.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    text.add_argument("--eps", type=float, default=1e-3, help="inside Adam's root (default: 0.001)")
    table = command.add_argument_group("a table, classified by a perceptron")
    table.add_argument("--label", metavar="COLUMN", help="the class to predict")
    table.add_argument("--id", metavar="COLUMN", help="each row's id or owner (default: row numbers from 0)")
    table.add_argument(
        "--decimal", choices=[".", ","], help="the decimal mark, where the file leaves it open"
    )
    table.add_argument(
        "--hidden", type=int, nargs="*", default=[32], help="layer widths; none for logistic regression"
    )


def _show(action: Callable[[argparse.Namespace], Result], arguments: argparse.Namespace) -> None:
    cautions: dict[str, None] = {}

    def note(message: Warning | str, *_: Any) -> None:
        if str(message) not in cautions:
            cautions[str(message)] = None
            print(f"warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = note  # type: ignore[assignment]
        record, text = action(arguments)
    print(
        json.dumps(_plain({"version": 1, **record, "warnings": list(cautions)})) if arguments.json else text
    )


def _plain(value: Any) -> Any:
    """Arrays as lists, and null for what JSON has no number for."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _printable(text: object) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def _deletion(arguments: argparse.Namespace, sketch: Sketch) -> list[int | str]:
    words = arguments.delete + (
        read_lines(arguments.delete_file, keep_case=True) if arguments.delete_file else []
    )
    chosen = choose_units(words, arguments.match, sketch.ids, sketch.labels, recipe_of(sketch.context))
    for name in arguments.group:
        if name not in sketch.groups:
            raise InputError(f"the sketch has no group called {name!r}; it has {list(sketch.groups)}")
        chosen += sketch.groups[name]
    return list(dict.fromkeys(chosen))


def _declared_groups(words: list[str], learner: Learner, recipe: Recipe) -> dict[str, list[int | str]]:
    groups: dict[str, list[int | str]] = {}
    for name, _, file in (word.partition("=") for word in words):
        if not name or not file or name in groups:
            raise InputError(f"--group takes NAME=FILE, with each name once, and {name!r} is not given so")
        try:
            lines = read_lines(file, keep_case=True)
            groups[name] = choose_units(lines, None, learner.ids, learner.labels, recipe)
        except InputError as error:
            raise InputError(f"in the group {name!r}: {error}") from None
    return groups


def _response(sketch: Sketch, query: str, estimator: str = ESTIMATORS[0]) -> Response:
    try:
        return sketch.measure(load_query(query, sketch.context), estimator)
    except InputError as error:
        raise type(error)(f"--query {query!r}: {error}") from None


def build(arguments: argparse.Namespace) -> Result:
    recipe = {name: getattr(arguments, name) for name in _RECIPE}
    recipe["kind"] = kind_of(arguments.data, arguments.label)
    recipe["init"] = arguments.init and str(Path(arguments.init).resolve())
    whole_number("--seed", arguments.seed, least=0)
    if not (arguments.output or arguments.dry_run):
        raise InputError("name the sketch's file with -o, or ask for a --dry-run")
    learner = load_learner(arguments.data, recipe)
    context = learner.training.layout.context
    passed_on = (
        "degree",
        "directions",
        "passes",
        "seed",
        "workers",
        "own_terms",
        "max_seconds",
        "seeds",
        "at",
    )
    options = {name: getattr(arguments, name) for name in passed_on}
    options["max_bytes"] = arguments.max_megabytes and arguments.max_megabytes * 1e6
    options["groups"] = _declared_groups(arguments.group, learner, recipe_of(context))
    options["queries"] = load_family(arguments.queries, context) if arguments.queries else None
    if arguments.dry_run:
        plan = api.plan_sketch(learner, **options)
        if plan.warning:
            warnings.warn(plan.warning, UnreliablePrediction, stacklevel=1)
        found = {"bytes": plan.nbytes, "seconds": plan.seconds, "design": vars(plan.design)}
        stability = {**vars(plan.stability), "probed": plan.probed}
        return {**found, "stability": stability}, str(dataclasses.replace(plan, warning=None))
    sketch = api.sketch(learner, path=arguments.output, **options)
    record = {"path": arguments.output, "bytes": sketch.nbytes, "design": vars(sketch.design)}
    text = f"wrote {arguments.output} ({sketch.nbytes / 1e6:.1f} MB): {sketch.design}"
    if sketch.error is None:
        return record, text
    return {**record, "error": sketch.error}, f"{text}; the estimate's error is {sketch.error:.2g}"


def predict(arguments: argparse.Namespace) -> Result:
    sketch = api.load_sketch(arguments.sketch, verify=False)
    deleted = _deletion(arguments, sketch)
    if not deleted:
        raise InputError("say what to delete, with --delete, --delete-file, --match or --group")
    answers = {
        query: _response(sketch, query, arguments.estimator).predict(deleted) for query in arguments.query
    }
    lines = [f"without {len(deleted)} of {len(sketch.ids)} units:"]
    lines += [
        f"{_printable(query)}: {str(answer).partition('warning')[0].strip()}"
        for query, answer in answers.items()
    ]
    predictions = [{"query": query, **vars(answer)} for query, answer in answers.items()]
    return {"deleted": deleted, "predictions": predictions}, "\n".join(lines)


def top(arguments: argparse.Namespace) -> Result:
    sketch, count = api.load_sketch(arguments.sketch, verify=False), whole_number("--count", arguments.count)
    response = _response(sketch, arguments.query)
    effects, ids, labels = response.effects, sketch.ids, sketch.labels
    groups = response.groups(count)
    record: dict[str, Any] = {"groups": [vars(group) for group in groups]}
    lines = ["groups that matter most (the change on retraining without each)"] if groups else []
    lines += [
        f"  {own.change:+10.4g}  {_printable(own.name)}, {len(own.ids)} units: {_printable(own.examples())}"
        for own in groups
    ]
    for name, verb, positions in zip(("helpful", "harmful"), ("raises", "lowers"), response.extremes(count)):
        record[name] = [{"id": ids[i], "label": labels[i], "change": float(effects[i])} for i in positions]
        lines += [f"most {name} (deleting one {verb} the measurement)"]
        lines += [
            f"  {effects[i]:+10.4g}  {_printable(ids[i]):>6}  {_printable(labels[i])}" for i in positions
        ]
    return record, "\n".join(lines)


def validate(arguments: argparse.Namespace) -> Result:
    sketch = api.load_sketch(arguments.sketch, verify=False)
    queries = [load_query(query, sketch.context) for query in arguments.query]
    learner = load_learner(arguments.data, recipe_of(sketch.context))
    protocol = {name: getattr(arguments, name) for name in ("groups", "drop", "seeds")}
    scores = sketch.validate(learner, queries, arguments.size, arguments.sets, arguments.seed, **protocol)

    def record(own: Validation) -> dict[str, Any]:
        return {name: getattr(own, name) for name in ("error", "lds", "coverage", "open")}

    return {**record(scores), "groups": scores.groups and record(scores.groups)}, str(scores)


def report(arguments: argparse.Namespace) -> Result:
    sketch = api.load_sketch(arguments.sketch, verify=False)
    learner = load_learner(arguments.data, recipe_of(sketch.context)) if arguments.data else None
    query = load_query(arguments.query, sketch.context)
    title = f"Which data matters to “{arguments.query}”"
    sketch.report(query, arguments.output, title, _deletion(arguments, sketch) or None, learner)
    return {"path": arguments.output}, f"wrote {arguments.output}"

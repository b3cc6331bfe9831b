"""`circuitc sketch`: build a deletion sketch, and ask it questions."""

import argparse
import json
import math
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.checks import whole_number
from circuitc.cli.learners import choose_units, kind_of, load_learner, load_query, recipe_of
from circuitc.deletion.building import sketch as build_sketch
from circuitc.deletion.prediction import UnreliablePrediction
from circuitc.deletion.sketches import ESTIMATORS, Sketch, load_sketch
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
    ranking = add(top, "list the data that matters most to a query")
    ranking.add_argument("-n", "--count", type=int, default=10, help="how many of each sign (default: 10)")
    checking = add(validate, "score the sketch against retraining on random deletions", queries="+")
    checking.add_argument("--data", required=True, help="what the sketch was built from")
    checking.add_argument("--size", type=int, default=10, help="units in each deletion (default: 10)")
    checking.add_argument("--sets", type=int, default=40, help="how many deletions (default: 40)")
    checking.add_argument("--seed", type=int, default=0)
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


def _configure_build(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", help=_DATA_HELP)
    command.add_argument("-o", "--output", required=True, metavar="SKETCH")
    design = command.add_argument_group("the sketch")
    design.add_argument("--degree", type=int, default=3)
    design.add_argument("--directions", type=int, help="random directions (default: the design is chosen)")
    design.add_argument(
        "--own-terms", action="store_true", help="with --directions, add each unit's own terms"
    )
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
        warnings.simplefilter("always", UnreliablePrediction)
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
    return choose_units(words, arguments.match, sketch.ids, sketch.labels, recipe_of(sketch.context))


def build(arguments: argparse.Namespace) -> Result:
    recipe = {name: getattr(arguments, name) for name in _RECIPE}
    recipe["kind"] = kind_of(arguments.data, arguments.label)
    recipe["init"] = arguments.init and str(Path(arguments.init).resolve())
    whole_number("--seed", arguments.seed, least=0)
    sketch = build_sketch(
        load_learner(arguments.data, recipe),
        arguments.degree,
        arguments.directions,
        arguments.seed,
        arguments.workers,
        own_terms=arguments.own_terms,
        max_seconds=arguments.max_seconds,
        max_bytes=arguments.max_megabytes and arguments.max_megabytes * 1e6,
        path=arguments.output,
    )
    record = {"path": arguments.output, "bytes": sketch.nbytes, "design": vars(sketch.design)}
    return record, f"wrote {arguments.output} ({sketch.nbytes / 1e6:.1f} MB): {sketch.design}"


def predict(arguments: argparse.Namespace) -> Result:
    sketch = load_sketch(arguments.sketch, verify=False)
    deleted = _deletion(arguments, sketch)
    if not deleted:
        raise InputError("say what to delete, with --delete, --delete-file or --match")
    answers = {
        query: sketch.predict(load_query(query, sketch.context), deleted, arguments.estimator)
        for query in arguments.query
    }
    lines = [f"without {len(deleted)} of {len(sketch.ids)} units:"]
    lines += [
        f"{_printable(query)}: {str(answer).partition('warning')[0].strip()}"
        for query, answer in answers.items()
    ]
    predictions = [{"query": query, **vars(answer)} for query, answer in answers.items()]
    return {"deleted": deleted, "predictions": predictions}, "\n".join(lines)


def top(arguments: argparse.Namespace) -> Result:
    sketch, count = load_sketch(arguments.sketch, verify=False), whole_number("--count", arguments.count)
    response = sketch.measure(load_query(arguments.query, sketch.context))
    effects, ids, labels = response.effects, sketch.ids, sketch.labels
    record, lines = {}, []
    for name, verb, positions in zip(("helpful", "harmful"), ("raises", "lowers"), response.extremes(count)):
        record[name] = [{"id": ids[i], "label": labels[i], "change": float(effects[i])} for i in positions]
        lines += [f"most {name} (deleting one {verb} the measurement)"]
        lines += [
            f"  {effects[i]:+10.4g}  {_printable(ids[i]):>6}  {_printable(labels[i])}" for i in positions
        ]
    return record, "\n".join(lines)


def validate(arguments: argparse.Namespace) -> Result:
    sketch = load_sketch(arguments.sketch, verify=False)
    queries = [load_query(query, sketch.context) for query in arguments.query]
    learner = load_learner(arguments.data, recipe_of(sketch.context))
    scores = sketch.validate(learner, queries, arguments.size, arguments.sets, arguments.seed)
    return {name: getattr(scores, name) for name in ("error", "lds", "coverage")}, str(scores)


def report(arguments: argparse.Namespace) -> Result:
    sketch = load_sketch(arguments.sketch, verify=False)
    learner = load_learner(arguments.data, recipe_of(sketch.context)) if arguments.data else None
    query = load_query(arguments.query, sketch.context)
    title = f"Which data matters to “{arguments.query}”"
    sketch.report(query, arguments.output, title, _deletion(arguments, sketch) or None, learner)
    return {"path": arguments.output}, f"wrote {arguments.output}"

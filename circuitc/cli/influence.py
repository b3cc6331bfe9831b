"""`circuitc influence`: fine-tune a language model on a file of texts, and show which taught it an answer."""

from __future__ import annotations

import argparse
import functools
import hashlib
import json
import sys
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.backends.files import atomic_write
from circuitc.checks import real_number, whole_number
from circuitc.deletion.influence.exact import Run
from circuitc.extras import require
from circuitc.finetuning.findings import Finding, render, text_matrix, text_table, token_table
from circuitc.finetuning.texts import Text, Tokens, read_texts, tokenised
from circuitc.ir.errors import InputError
from circuitc.training.checkpoints import DiskCheckpoints
from circuitc.training.measuring import measure

FOLDER_VERSION = 1
_PASSES = 32
_MOST_PRINTED = 3  # of a file's queries
_PRIVATE = 0o600  # the files show the training data


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a causal language model: a hub id or a folder")
    add(
        "data",
        metavar="DATA",
        type=Path,
        help="texts: one on each line, JSON lines (chat messages too), CSV or Parquet",
    )
    asked = parser.add_mutually_exclusive_group(required=True).add_argument
    asked(
        "--query", metavar="TEXT", action="append", help="the text whose loss is explained; may be repeated"
    )
    asked("--queries", metavar="FILE", type=Path, help="many such texts, in any form that DATA may have")
    add(
        "--passes",
        type=int,
        help=f"estimate all the queries' scores from this many reverse passes (default {_PASSES} for a file)",
    )
    add(
        "--answer",
        metavar="TEXT",
        action="append",
        help="what should follow each query; then only its loss counts",
    )
    add(
        "-o",
        "--output",
        metavar="FOLDER",
        required=True,
        type=Path,
        help="for the results; a later run reuses it",
    )
    add("--column", help="the column or the field that holds the text")
    add("--top", type=int, default=10, help="how many texts to show and to delete (default %(default)s)")
    add("--no-retrain", action="store_true", help="do not check by retraining without the top texts")
    add("--tokens", type=int, default=128, help="cut each text to this many (default %(default)s)")
    add(
        "--rank",
        type=int,
        default=8,
        help="of LoRA on every linear layer; 0 trains all weights (default %(default)s)",
    )
    add("--rate", type=float, default=2e-3, help="AdamW's first rate, which falls to 0 (default %(default)s)")
    add(
        "--eps-root",
        type=float,
        default=1e-5,
        help="added under Adam's root, to keep training smooth (default %(default)s)",
    )
    add("--epochs", type=int, default=2, help="(default %(default)s)")
    add("--batch", type=int, default=8, help="(default %(default)s)")
    add("--seed", type=int, default=0, help="of the adapters and the order (default %(default)s)")
    add("--memory", type=float, metavar="BYTES", help="what the reverse pass may take, such as 4e9")
    parser.set_defaults(handler=_explain)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _explain(arguments: argparse.Namespace) -> None:
    for name, least in {"top": 1, "tokens": 2, "rank": 0, "epochs": 1, "batch": 1, "seed": 0}.items():
        whole_number(f"--{name}", getattr(arguments, name), least=least)
    for name in ("rate", "eps-root", "memory"):
        real_number(f"--{name}", getattr(arguments, name.replace("-", "_")) or 0)
    if arguments.passes is not None:
        whole_number("--passes", arguments.passes)
    if arguments.answer and len(arguments.answer) != len(arguments.query or ()):
        raise InputError("give one --answer for each --query, or none")
    texts, folder = read_texts(arguments.data, arguments.column), arguments.output
    listed = arguments.queries and read_texts(arguments.queries, arguments.column)
    require("torch", "finetune")
    from circuitc.finetuning import tuning

    settings = tuning.Settings(*(getattr(arguments, name) for name in tuning.Settings._fields))
    content = hashlib.sha256(json.dumps([own.content for own in texts]).encode()).hexdigest()
    identity = {"texts": content, "tokens": arguments.tokens, **settings._asdict()}
    _require_ours(folder, identity)
    _say(f"loading {arguments.model}")
    model, tokenizer = tuning.load(arguments.model)
    limit = min(arguments.tokens, getattr(model.config, "max_position_embeddings", None) or arguments.tokens)
    rows = _tokens_of_texts(tokenizer, texts, limit, arguments.data)
    if listed:
        names, asked = list(map(str, listed)), _tokens_of_texts(tokenizer, listed, limit, arguments.queries)
    else:
        names, asked = _tokens_of_queries(tokenizer, arguments, limit, not isinstance(texts[0].content, str))
    is_new = not _has_begun(folder)
    if is_new:  # a run that was refused before it began does not hold on to the folder
        (folder / "run/run.json").unlink(missing_ok=True)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _write(folder / "influence.json", json.dumps({"version": FOLDER_VERSION, **identity}))

    _say(f"importing it, for {len(rows)} texts of {sum(len(own.ids) for own in rows):,} tokens")
    with warnings.catch_warnings(record=True) as caught:
        tune = tuning.FineTune(model, rows, settings, check=is_new)
        findings, accuracy = _findings(tune.learner, tune.losses_on(asked, is_new), names, rows, arguments)
    cautions = list(
        dict.fromkeys(str(own.message) for own in caught if own.category.__module__.startswith("circuitc"))
    )
    how = f"LoRA of rank {settings.rank}" if settings.rank else "all its weights"
    data = f"the {len(rows)} texts of {arguments.data.name}"
    about = f"{arguments.model}, fine-tuned with {how} on {data}, for {tune.learner.steps} steps."
    _write(folder / "scores.csv", (text_matrix if listed else text_table)(findings, texts))
    if accuracy:
        (folder / "tokens.csv").unlink(missing_ok=True)  # it would be an earlier query's
    else:
        _write(folder / "tokens.csv", token_table(findings, rows))
    _write(folder / "index.html", render(findings, texts, rows, f"{about} {accuracy}".strip(), cautions))
    for caution in cautions:
        _say(f"warning: {caution}")
    for finding in findings[: _MOST_PRINTED if listed else None]:
        _print(finding, texts, rows)
    tables = f"{folder / 'scores.csv'}{'' if accuracy else ' and tokens.csv'}"
    print(f"{accuracy} The scores are in {tables}, and the page is {folder / 'index.html'}".strip())


def _write(path: Path, text: str) -> None:
    with atomic_write(path, _PRIVATE) as file:
        file.write(text.encode("utf-8-sig" if path.suffix == ".csv" else "utf-8", errors="replace"))


def _has_begun(folder: Path) -> bool:
    return any(folder.glob("run/*.npz"))


def _require_ours(folder: Path, identity: dict[str, Any]) -> None:
    """The model is told apart later, by the digest of its weights."""
    if not folder.exists() or not any(folder.iterdir()):
        return
    try:
        stored = dict(json.loads((folder / "influence.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        raise InputError(
            f"{folder} holds other files, and no run of this command; choose another folder"
        ) from None
    changed = [
        name for name, own in {"version": FOLDER_VERSION, **identity}.items() if stored.get(name) != own
    ]
    if changed and _has_begun(folder):
        raise InputError(
            f"{folder} is from another run; what differs: {', '.join(changed)}. Choose another folder"
        )


def _tokens_of_texts(tokenizer: Any, texts: Sequence[Text], limit: int, path: Path) -> list[Tokens]:
    rows = [tokenised(tokenizer, own, limit) for own in texts]
    for text, row in zip(texts, rows):
        if not any(row.counted):
            cause = f"within --tokens {limit}" if row.is_cut else "since only an assistant's turns count"
            raise InputError(f"{path}, {text.place}: there is no token to train on, {cause}")
    if cut := [text.place for text, row in zip(texts, rows) if row.is_cut]:
        _say(f"{len(cut)} of the texts are cut to {limit} tokens, the first at {cut[0]}")
    return rows


def _tokens_of_queries(
    tokenizer: Any, arguments: argparse.Namespace, limit: int, is_chat: bool
) -> tuple[list[str], list[Tokens]]:
    names, rows = [], []
    for query, answer in zip(arguments.query, arguments.answer or [None] * len(arguments.query)):
        query, answer = query.strip(), answer and answer.strip()
        if not query or answer == "":
            raise InputError("a query or its answer is empty")
        names.append(f"{query} {answer}" if answer else query)
        turns = [{"role": "user", "content": query}, {"role": "assistant", "content": answer}]
        text = Text("the query", turns if is_chat and answer else names[-1])
        rows.append(tokenised(tokenizer, text, limit, len(query) if answer else 0))
        if rows[-1].is_cut or not any(rows[-1].counted):
            problem = (
                f"is longer than the limit of {limit} tokens; raise --tokens, or shorten it"
                if rows[-1].is_cut
                else "has no token to predict"
            )
            raise InputError(f"the query {textwrap.shorten(names[-1], 60)!r} {problem}")
    return names, rows


def _findings(
    learner: Any, queries: Any, names: Sequence[str], rows: Sequence[Tokens], arguments: argparse.Namespace
) -> tuple[list[Finding], str]:
    """And if the scores are estimated, a sentence on how well."""
    folder, training = arguments.output / "run", learner.training
    passes = arguments.passes or (_PASSES if arguments.queries else len(names))
    how = {"by": "token"} if passes >= len(names) else {"passes": passes}
    # The retraining below is the check.
    found = learner.influence(
        queries, check=False, path=folder, memory=arguments.memory, progress=True, **how
    )
    circuit, store = learner.measurement(queries), DiskCheckpoints(folder)
    before, after = (
        measure(circuit, own) for own in (training.course.start[: training.course.count], training.trained)
    )
    findings, count = [], min(arguments.top, max(len(rows) // 2, 1))
    for number, name in enumerate(names):
        tokens = None if "passes" in how else _by_token(found, number, rows)
        scores = found[:, number] if tokens is None else np.array([own.sum() for own in tokens])
        finding = Finding(name, scores, tokens, before[number], after[number], count)
        if finding.top and not arguments.no_retrain and not (arguments.queries and number):
            key = "without-" + hashlib.sha256(repr(sorted(finding.top)).encode()).hexdigest()[:24]
            if key not in store:
                downweights = training.units.deletion(finding.top).dense(len(rows))
                label = f"retraining without the top {len(finding.top)}"
                store.save(
                    key,
                    Run(progress=True).phase(
                        label,
                        training.course.batches,
                        functools.partial(training.driver.train, downweights),
                    ),
                )
            finding.retrained = measure(circuit, store.load(key))[number]
        findings.append(finding)
    if "passes" not in how:
        return findings, ""
    return findings, f"{passes} passes estimate {len(names):,} queries, with an error of {found.error:.0%}."


def _by_token(by_row: Sequence[np.ndarray], query: int, rows: Sequence[Tokens]) -> list[np.ndarray]:
    """A term is the loss of the next token."""
    return [np.pad(own[:, query], (1, len(row.ids) - 1 - len(own))) for own, row in zip(by_row, rows)]


def _printable(text: str) -> str:
    """A text must not reach the terminal as its commands."""
    return "".join(own if own.isprintable() else " " for own in " ".join(text.split()))


def _print(finding: Finding, texts: Sequence[Text], rows: Sequence[Tokens]) -> None:
    print(f"\n{_printable(finding.query)}\n{'score':>9}  {'where':<10} {'top token':<14} text")
    for row in finding.top:
        token = _printable(rows[row].pieces[finding.tokens[row].argmax()]) if finding.tokens else "–"
        text = _printable(str(texts[row]))
        print(
            f"{finding.scores[row]:+9.4f}  {texts[row].place:<10} {token:<14} "
            f"{text[:79] + '…' if text[80:] else text}"
        )
    print(finding.summary())

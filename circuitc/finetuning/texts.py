"""Texts and conversations, from a file to tokens."""

import csv
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from circuitc.extras import require
from circuitc.ir.errors import FormatError, InputError
from circuitc.tables.decoding import decode

_TABLES = (".csv", ".tsv", ".parquet", ".feather", ".xlsx")
_JSON = (".jsonl", ".ndjson", ".json")
_USUAL_FIELDS = ("messages", "conversations", "text", "content")
_MOST_TITLES = 6  # rows, with the header
_MARK = "\uffff"  # which is in no text

Messages = list[dict[str, str]]


class Text(NamedTuple):
    place: str  # in the file, for messages and for the table
    content: str | Messages

    def __str__(self) -> str:
        own = self.content
        return (
            own if isinstance(own, str) else "\n".join(f"{turn['role']}: {turn['content']}" for turn in own)
        )


class Tokens(NamedTuple):
    ids: list[int]
    counted: list[bool]  # whether the model is trained to predict each
    pieces: list[str]  # of the text, one for each token
    is_cut: bool


def read_texts(path: Path, field: str | None) -> list[Text]:
    """A table or JSON, by its suffix. Any other file has a text on each line, or between lines of "%"."""
    suffix = path.suffix.lower()
    if suffix in _TABLES:
        texts = _from_table(path, field)
    else:
        content = decode(path.read_bytes(), str(path)).replace("\r\n", "\n").replace("\r", "\n")
        texts = _from_json(content, path, field) if suffix in _JSON else _from_lines(content)
    if not texts:
        raise InputError(f"{path} holds no text")
    for text in texts:
        turns = (
            [text.content] if isinstance(text.content, str) else [turn["content"] for turn in text.content]
        )
        if not "".join(turns).strip():
            raise InputError(f"{path}, {text.place}: the text is empty; remove it")
    return texts


def _from_lines(content: str) -> list[Text]:
    pattern = r"(?ms)(.*?)(?:^%$\n?|\Z)" if "\n%\n" in content else r"(.*)\n?"
    texts, line = [], 1
    for match in re.finditer(pattern, content):
        texts += [Text(f"line {line}", match[1].strip())] if match[1].strip() else []
        line += match[0].count("\n")
    return texts


def _from_json(content: str, path: Path, field: str | None) -> list[Text]:
    lines = [(f"line {n}", own) for n, own in enumerate(content.split("\n"), 1) if own.strip()]
    rows = []
    for place, line in (
        [("the file", content)]
        if re.match(r'\s*\[\s*("|\{)', content) and path.suffix.lower() == ".json"
        else lines
    ):
        try:
            value = json.loads(line)
        except ValueError as error:
            raise FormatError(f"{path}, {place}: not JSON ({error})") from None
        rows += (
            [(f"item {n}", own) for n, own in enumerate(value, 1)]
            if place == "the file"
            else [(place, value)]
        )
    return [_from_row(row, field, path, place) for place, row in rows]


def _from_table(path: Path, field: str | None) -> list[Text]:
    if path.suffix.lower() == ".parquet":  # whose cells may be conversations
        parquet = require("pyarrow.parquet", "finetune")
        try:
            rows = parquet.read_table(path).to_pylist()
        except ValueError as error:
            raise FormatError(f"{path} is no Parquet file: {error}") from None
    elif (rows := _one_column(path, field)) is None:
        table = require("circuitc.tables.reading", "finetune").read_table(path, [field])
        names = [table.find(field)] if field else table.names
        rows = [dict(zip([field] if field else names, own)) for own in zip(*map(table.text, names))]
    return [_from_row(row, field, path, f"row {n}") for n, row in enumerate(rows, 1)]


def _one_column(path: Path, field: str | None) -> list[dict[str, str]] | None:
    """A lone column of sentences is full of spaces and commas, none of which separates anything."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        return None
    content = io.StringIO(decode(path.read_bytes(), str(path)), newline="")
    rows = [row for row in csv.reader(content) if "".join(row).strip()]
    for start, (name, *others) in enumerate(rows[:_MOST_TITLES], 1):
        if name.strip().lower() in ([field.lower()] if field else _USUAL_FIELDS) and not any(others):
            # Cells that are empty in the header too are no part of a text.
            cells = (row[: len(row) - len(others)] if others and not row[-1] else row for row in rows[start:])
            return [{field or "text": ",".join(own)} for own in cells]
    return None


def _from_row(row: Any, field: str | None, path: Path, place: str) -> Text:
    if isinstance(row, dict):
        names = {name.strip().lower(): name for name in row}
        if field is None and {"prompt", "completion"} <= set(names):
            question, answer = (row[names[own]] for own in ("prompt", "completion"))
            row = [*_turns(question, "user"), *_turns(answer, "assistant")]
        else:
            # A sentence is no name: it is the first text of a table without a header.
            lone = [own for own in names if len(names) == 1 and len(own.split()) < 3]
            wanted = [field.lower()] if field else [*_USUAL_FIELDS, *lone]
            name = next((names[own] for own in wanted if own in names), None)
            if name is None:
                raise InputError(f"{path}, {place}: say which of {list(row)} holds the text, with --column")
            row = row[name]
    if isinstance(row, str | None):
        return Text(place, (row or "").strip())
    if isinstance(row, list) and all(
        isinstance(own, dict) and isinstance(own.get("role"), str) and isinstance(own.get("content"), str)
        for own in row
    ):
        return Text(place, [{"role": own["role"], "content": own["content"]} for own in row])
    raise InputError(
        f"{path}, {place}: expected a text, or messages with a role and a content, not {str(row)[:60]}"
    )


def _turns(value: Any, role: str) -> list[Any]:
    return value if isinstance(value, list) else [{"role": role, "content": value}]


def tokenised(tokenizer: Any, text: Text, limit: int, first_counted: int = 0) -> Tokens:
    """Of a conversation the assistant's turns count, and of a text the characters from `first_counted`."""
    if isinstance(text.content, str):
        whole, spans = text.content, [range(first_counted, len(text.content))]
    else:
        whole, spans = _conversation(tokenizer, text.content, text.place)
    encoded = tokenizer(whole, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    ids, ends = encoded["input_ids"], [stop for _, stop in encoded["offset_mapping"]]
    pieces = [whole[start:stop] for start, stop in zip([0, *ends], ends)]
    counted = [any(stop - 1 in span for span in spans) for stop in ends]
    start = next((own for own in (tokenizer.bos_token_id, tokenizer.eos_token_id) if own is not None), None)
    if isinstance(text.content, str) and start is not None:  # so that the first word is predicted too
        ids, pieces, counted = [start, *ids], ["", *pieces], [False, *counted]
    return Tokens(ids[:limit], [False, *counted[1:limit]], pieces[:limit], len(ids) > limit)


def _alike(first: str, second: str) -> int:
    """The length of their common start."""
    return next((n for n, (a, b) in enumerate(zip(first, second)) if a != b), min(len(first), len(second)))


def _conversation(tokenizer: Any, messages: Messages, place: str) -> tuple[str, list[range]]:
    """The conversation as the model reads it, and where in that the assistant's turns are."""

    def written(turns: Sequence[dict[str, str]], prompts: bool = False) -> str:
        if not tokenizer.chat_template:
            return "".join(f"{turn['role']}: {turn['content']}\n" for turn in turns) + "assistant:" * prompts
        try:
            return tokenizer.apply_chat_template(list(turns), tokenize=False, add_generation_prompt=prompts)
        except require("jinja2", "finetune").TemplateError as error:
            raise InputError(f"{place}: the model's chat template refuses it: {error}") from None

    def span(n: int) -> range:
        if n:
            prompt, answered = written(messages[:n], prompts=True), written(messages[: n + 1])
            if whole.startswith(answered) and answered.startswith(prompt):
                return range(len(prompt), len(answered))
        # Some templates write a turn in another way once it is not the last. Then only its content counts.
        marked = written([*messages[:n], {**messages[n], "content": _MARK}, *messages[n + 1 :]])
        return range(_alike(whole, marked), len(whole) - _alike(whole[::-1], marked[::-1]))

    whole = written(messages)
    return whole, [span(n) for n, turn in enumerate(messages) if turn["role"] == "assistant"]

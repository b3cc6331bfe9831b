"""The answer to one query, as tables and as a page."""

import csv
import html
import io
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuitc.deletion.reports.pages import page
from circuitc.finetuning.texts import Text, Tokens

_MOST_SHOWN = 100  # texts of each sign; the tables have them all
_MOST_QUERIES = 50
_STYLE = """
ol { list-style: none; padding: 0; margin: .5rem 0 }
li { display: grid; grid-template-columns: 6rem minmax(0, 1fr); gap: 0 1rem;
  padding: .45rem 0; border-top: 1px solid #dfe3e8 }
li b { font-variant-numeric: tabular-nums } li small { display: block; color: #4a5565 }
li div:last-child, blockquote { white-space: pre-wrap } li span { border-radius: 2px }
p span { color: #1c2430 } .given { color: #5b6675 }
blockquote { margin: 1.6rem 0 .5rem; padding: .4rem 1rem; border-left: 4px solid #1f6fb2; font-size: 1.25rem }
summary { cursor: pointer; color: #1f6fb2; padding: .4rem 0 }
@media (max-width: 34rem) { li { grid-template-columns: minmax(0, 1fr) }
  li small { display: inline; margin-left: .6rem } }
"""
_TEACHES, _HINDERS = "31 111 178", "209 96 15"
_CONTROLS = {code: f"^{chr(code + 64)}" for code in range(32) if not chr(code).isspace()}  # have no glyph


@dataclass
class Finding:
    """A score is the predicted change of the query's loss if a text or a token were left out of training.

    `scores` has one for each text, and `tokens`, unless those are estimated, one for each of its tokens.
    `retrained` is the loss without the `top` texts.
    """

    query: str
    scores: np.ndarray
    tokens: list[np.ndarray] | None
    untrained: float
    trained: float
    count: int
    retrained: float | None = None

    @property
    def top(self) -> list[int]:
        ranked = np.argsort(-self.scores, kind="stable")[: self.count]
        return ranked[self.scores[ranked] > 0].tolist()

    def summary(self) -> str:
        text = f"Fine-tuning took its loss from {self.untrained:.3f} to {self.trained:.3f}."
        if not self.top:
            return f"{text} No text lowered it."
        predicted = self.trained + self.scores[self.top].sum()
        text += f" Without the top {len(self.top)}, the scores predict {predicted:.3f}"
        return f"{text}." if self.retrained is None else f"{text}, and retraining gives {self.retrained:.3f}."


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe stands first."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in itertools.chain([header], rows):
        writer.writerow(
            [f"'{own}" if isinstance(own, str) and own.lstrip()[:1] in tuple("=+-@") else own for own in row]
        )
    return text.getvalue()


def text_table(findings: Sequence[Finding], texts: Sequence[Text]) -> str:
    rows = (
        [own.query, row, text.place, float(score), str(text)]
        for own in findings
        for row, (text, score) in enumerate(zip(texts, own.scores))
    )
    return _table(["query", "row", "place", "score", "text"], rows)


def text_matrix(findings: Sequence[Finding], texts: Sequence[Text]) -> str:
    """With a column for each query, since they are many."""
    scores = np.stack([own.scores for own in findings], axis=1)
    rows = (
        [row, text.place, str(text), *(float(f"{score:.6g}") for score in scores[row])]
        for row, text in enumerate(texts)
    )
    return _table(["row", "place", "text", *(own.query for own in findings)], rows)


def token_table(findings: Sequence[Finding], tokens: Sequence[Tokens]) -> str:
    rows = (
        [own.query, row, place, text.pieces[place], float(scores[place])]
        for own in findings
        for row, (text, scores) in enumerate(zip(tokens, own.tokens or ()))
        for place in np.flatnonzero(text.counted).tolist()
    )
    return _table(["query", "row", "position", "token", "score"], rows)


def render(
    findings: Sequence[Finding],
    texts: Sequence[Text],
    tokens: Sequence[Tokens],
    about: str,
    cautions: Sequence[str],
) -> str:
    key = f"<p>{html.escape(about)}</p><p>A score is how much the query's loss would rise without that "
    key += (
        f"text or token, to first order. Tokens in {_coloured('blue', 1)} taught the query, and those in "
        f"{_coloured('orange', -1)} worked against it.</p>"
        if findings[0].tokens
        else "text, to first order.</p>"
    )
    sections = "".join(_section(own, texts, tokens) for own in findings[:_MOST_QUERIES])
    if unshown := len(findings[_MOST_QUERIES:]):
        sections += f"<p>The other {unshown:,} queries are in the table.</p>"
    return page("What taught the model", key, cautions, sections, _STYLE)


def _coloured(piece: str, share: float, title: str = "") -> str:
    piece = piece.translate(_CONTROLS)
    colour = f"rgb({_TEACHES if share > 0 else _HINDERS} / {0.55 * abs(share) ** 0.7:.2f})"
    return f'<span style="background: {colour}"{title and f" title={title}"}>{html.escape(piece)}</span>'


def _section(finding: Finding, texts: Sequence[Text], tokens: Sequence[Tokens]) -> str:
    scores = finding.scores
    largest = max((np.abs(own).max() for own in finding.tokens or ()), default=0) or 1.0

    def coloured(text: Tokens, scores: np.ndarray) -> str:
        return "".join(
            _coloured(piece, score / largest, f"{score:+.3g}")
            if counts
            else f'<span class="given">{html.escape(piece)}</span>'
            for piece, counts, score in zip(text.pieces, text.counted, scores)
        )

    def item(row: int) -> str:
        plain = html.escape("".join(tokens[row].pieces).translate(_CONTROLS))
        words = coloured(tokens[row], finding.tokens[row]) if finding.tokens else plain
        label = f"<b>{scores[row]:+.4f}</b><small>{html.escape(texts[row].place)}</small>"
        return f"<li><div>{label}</div><div>{words}{' …' * tokens[row].is_cut}</div></li>"

    def listing(heading: str, rows: np.ndarray, shown: int) -> str:
        first, rest = ("".join(map(item, own)) for own in (rows[:shown], rows[shown:_MOST_SHOWN]))
        more = (
            rest
            and f"<details><summary>{len(rows[shown:_MOST_SHOWN])} more</summary><ol>{rest}</ol></details>"
        )
        unshown = len(rows) - max(shown, _MOST_SHOWN)
        more += f"<p>The other {unshown:,} are in the tables.</p>" if unshown > 0 else ""
        return first and f"<h2>{heading}</h2><ol>{first}</ol>{more}"

    ranked = np.argsort(-scores, kind="stable")
    return (
        f"<section><blockquote>{html.escape(finding.query)}</blockquote><p>{finding.summary()}</p>"
        + listing("Texts that taught it", ranked[scores[ranked] > 0], finding.count)
        + listing("Texts that worked against it", ranked[scores[ranked] < 0][::-1], 3)
        + "</section>"
    )

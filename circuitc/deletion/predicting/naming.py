"""Says what the units of a cluster share: a named group that they are in, or a piece of their labels."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from circuitc.deletion.predicting.stored import StoredSets

_MOST = 0.9  # of the members must have a trait
_TELLING = 2 / 3  # a trait is worth naming if at most this share of the other candidates have it
_LONGEST, _READ = 24, 200  # characters, of a shared piece and of each label
_START, _END = "\x02", "\x03"


def describe(members: np.ndarray, stored: StoredSets, labels: Sequence[str] | None) -> str:
    """Up to two traits, the most telling first. If they single out just these units, they are the name."""
    named = np.flatnonzero(stored.is_named)
    traits = {
        stored.names[row]: stored.members[row]
        for row in named
        if stored.members[row, members].mean() >= _MOST
    }
    traits.update(_pieces(members, labels) if labels else ())
    matching, words = np.ones(stored.members.shape[1], bool), []
    for _ in range(2 if traits else 0):
        best = min(traits, key=lambda name: np.count_nonzero(matching & traits[name]))
        if np.count_nonzero(matching & traits[best]) <= _TELLING * np.count_nonzero(matching):
            matching &= traits[best]
            words.append(best if traits[best][members].all() else f"{best} (nearly all)")
    if not words:
        return "similar units"
    return ("" if np.array_equal(np.flatnonzero(matching), members) else "similar units: ") + " and ".join(
        words
    )


def _pieces(members: np.ndarray, labels: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """The longest pieces of text that most of the members' labels have, each with all the units that do."""
    texts = [_START + label[:_READ] + _END * (len(label) <= _READ) for label in labels]
    own = [texts[member] for member in members]
    shared: list[str] = []
    for length in range(2, _LONGEST):
        counts = Counter(
            piece for text in own for piece in {text[i : i + length] for i in range(len(text) - length + 1)}
        )
        found = sorted(piece for piece, count in counts.items() if count >= _MOST * len(own))
        if not found:
            break
        shared = found + [piece for piece in shared if not any(piece in longer for longer in found)]
    for piece in shared[:_LONGEST]:
        verb = ["contains", "starts with", "ends with", "is"][(piece[0] == _START) + 2 * (piece[-1] == _END)]
        yield f"{verb} {piece.strip(_START + _END)!r}", np.array([piece in text for text in texts])

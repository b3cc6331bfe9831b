"""From the slopes of each batch's terms to the scores of each row's tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from circuitc.training.reversal import Slopes
from circuitc.training.training import Training


class TokenVisits(NamedTuple):
    """For each visit of each row, [token, entry], from its first token to the last that counts."""

    rows: list[list[np.ndarray]]
    early: set[int]  # rows with a term on their left padding, which they lack where they have no padding


def token_visits(training: Training, slopes: Slopes) -> TokenVisits:
    source = training.source
    visits: list[list[np.ndarray]] = [[] for _ in range(source.rows)]
    early = set[int]()
    for batch, found in sorted(slopes.tokens.items()):
        counted, firsts = source.mask(batch), source.first_token(batch)
        for place in np.flatnonzero(source.schedule.shares[batch]):
            row, own = source.schedule.rows[batch, place], np.flatnonzero(counted[place])
            if len(own):
                visits[row].append(found[:, place, min(firsts[place], own[0]) : own[-1] + 1].T)
                early.update([row] if own[0] < firsts[place] else [])
    return TokenVisits(visits, early)


def token_scores(by_seed: Sequence[TokenVisits], shape: tuple[int, ...]) -> list[np.ndarray]:
    """For each row, its visits' sum, averaged over the seeds. An early row's visits line up at their ends."""
    scores = []
    for row in range(len(by_seed[0].rows)):
        visits = [visit for own in by_seed for visit in own.rows[row]]
        is_early = any(row in own.early for own in by_seed)
        total = np.zeros((max(map(len, visits), default=0), *shape))
        for visit in visits:
            start = len(total) - len(visit) if is_early else 0
            total[start : start + len(visit)] += visit.reshape(len(visit), *shape)
        scores.append(total / len(by_seed))
    return scores

"""Joins the printed output of several runs, so that each figure stands as its median with its range."""

import itertools
import re
from collections.abc import Sequence

NUMBER = re.compile(r"(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?)")


def spread(figures: Sequence[str]) -> str:
    """As in `2.5 (2.4 to 2.9)`. Of an even number of runs, the median is the higher of the middle two."""
    ordered = sorted(figures, key=lambda figure: float(figure.replace(",", "")))
    low, middle, high = ordered[0], ordered[len(ordered) // 2], ordered[-1]
    return middle if low == high else f"{middle} ({low} to {high})"


def joined_line(versions: Sequence[str]) -> str:
    """Versions that differ in their words, as when a peer did not finish once, are all kept."""
    pieces = [NUMBER.split(version) for version in versions]
    if any(other[::2] != pieces[0][::2] for other in pieces):
        return "\n".join(versions)
    return "".join(spread(piece) if place % 2 else piece[0] for place, piece in enumerate(zip(*pieces)))


def joined(outputs: Sequence[str]) -> str:
    """A ratio is the median of each run's own ratio, so it need not be the ratio of the medians."""
    lines = itertools.zip_longest(*(output.splitlines() for output in outputs), fillvalue="")
    return "\n".join(map(joined_line, lines))

"""The progress bar of a long run."""

import contextlib
import sys
from collections.abc import Callable, Iterator

_TICKS = 1000


@contextlib.contextmanager
def progress_bar(shown: bool | None, label: str = "") -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the share done. With None, a terminal gets a bar after a second."""
    from tqdm import tqdm

    with tqdm(
        total=_TICKS,
        disable=None if shown is None else not shown,
        delay=0 if shown else 1,
        desc=f"{label} " if label else "",
        bar_format="{desc}{percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} to go",
        smoothing=0,
        mininterval=0.2 if sys.stderr.isatty() else 10,
    ) as bar:
        yield lambda share: bar.update(round(_TICKS * min(share, 1)) - bar.n)
        bar.update(_TICKS - bar.n)

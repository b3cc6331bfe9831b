"""Initial weights from arrays or files."""

import functools
import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from circuitc import pytree
from circuitc.extras import require
from circuitc.ir.errors import FormatError, InputError, ShapeError


def load_weights(params: Any, source: Any) -> Any:
    """`params`, with values taken from arrays or a file.

    Parameters
    ----------
    params : pytree of arrays
    source : array, pytree, path or None
        One flat array of all the parameters in order, or arrays named by their paths, such as "layers.0.wq".
        Parameters that it does not name keep their values, so a new head can sit on pretrained layers. Files
        are .npy, .npz or .safetensors, and are never unpickled.

    Returns
    -------
    pytree of arrays

    Examples
    --------
    >>> from circuitc.models import load_weights
    >>> load_weights({"w": np.zeros(2), "b": np.zeros(1)}, {"w": np.ones(2)})
    {'w': array([1., 1.]), 'b': array([0.])}
    """
    if source is None:
        return params
    if isinstance(source, str | os.PathLike):
        source = _read(Path(source))
    current = dict(pytree.named_leaves(params))
    if not isinstance(source, Mapping):
        flat, sizes = np.asarray(source, np.float64), [np.size(leaf) for leaf in current.values()]
        if flat.shape != (sum(sizes),):
            raise ShapeError(
                f"the model has {sum(sizes)} parameters, but the initial values have shape {flat.shape}"
            )
        pieces = np.split(flat, np.cumsum(sizes)[:-1])
        return pytree.rebuild(
            params, (piece.reshape(np.shape(leaf)) for piece, leaf in zip(pieces, current.values()))
        )
    for path, value in pytree.named_leaves(source):
        if path not in current:
            raise InputError(f"the model has no parameter {path!r}; it has {list(current)}")
        if np.shape(value) != np.shape(current[path]):
            raise ShapeError(
                f"{path} has shape {np.shape(current[path])}, but its initial value has {np.shape(value)}"
            )
        current[path] = np.asarray(value, np.float64)
    return pytree.rebuild(params, current.values())


def seeded_weights(draw: Callable[[np.random.Generator], Any], seed: int, init: Any) -> Callable[[int], Any]:
    """A learner's `params`: for each of its seeds, weights from `draw`, but for those that `init` gives."""
    return functools.partial(
        _drawn, draw, seed, _read(Path(init)) if isinstance(init, str | os.PathLike) else init
    )


def _drawn(draw: Callable[[np.random.Generator], Any], seed: int, init: Any, repeat: int) -> Any:
    return load_weights(draw(np.random.default_rng([seed, repeat] if repeat else seed)), init)


def _read(path: Path) -> Any:
    if path.suffix == ".safetensors":
        safetensors = require("safetensors", "weights")
        require("ml_dtypes", "weights")  # which teaches NumPy bfloat16
        try:
            return require("safetensors.numpy", "weights").load_file(path)
        except (safetensors.SafetensorError, TypeError) as error:
            raise FormatError(f"{path} is not a safetensors file that NumPy can read: {error}") from None
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise FormatError(f"{path} is not a .npy, .npz or .safetensors file of numbers") from None

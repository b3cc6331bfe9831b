"""Noticing random numbers that are drawn while tracing, and so become constants."""

import contextlib
import inspect
import pickle
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np


@contextlib.contextmanager
def warn_of_random_draws(function: Callable[..., Any]) -> Iterator[None]:
    """Warn if the block draws from NumPy's global generator, or from one that `function` refers to."""
    generators = [value for value in _referred_to(function) if _is_generator(value)]
    before = _states(generators)
    yield
    if _states(generators) != before:
        code = getattr(function, "__code__", None)
        warnings.warn_explicit(
            f"{getattr(function, '__name__', 'the function')} draws random numbers while it is traced. "
            "It runs only once, so they are drawn once, and every call, example and step gets the same ones. "
            "Draw them outside, and pass them as an input or as a column of the data.",
            UserWarning,
            code.co_filename if code else "<traced function>",
            code.co_firstlineno if code else 0,
        )


def _is_generator(value: object) -> bool:
    return isinstance(value, np.random.Generator | np.random.RandomState)


def _states(generators: list[Any]) -> bytes:
    own = [
        generator.get_state(legacy=False)
        if isinstance(generator, np.random.RandomState)
        else generator.bit_generator.state
        for generator in generators
    ]
    return pickle.dumps([np.random.get_state(legacy=False), *own])


def _referred_to(function: Callable[..., Any]) -> list[object]:
    """The globals, closure and defaults of a function, or the attributes of a callable object."""
    function = inspect.unwrap(function)
    owner = getattr(function, "__self__", function)
    found = [*getattr(owner, "__dict__", {}).values(), *getattr(function, "__globals__", {}).values()]
    found += getattr(function, "__defaults__", None) or ()
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            found.append(cell.cell_contents)
    return found

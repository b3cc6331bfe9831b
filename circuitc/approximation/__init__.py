"""Turning smooth circuits into circuits of + and × alone."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from circuitc.approximation.polynomials import polynomialize

__all__ = ["polynomialize"]


def __getattr__(name: str) -> Any:
    """Every evaluator imports the guards, and they do not need Arb."""
    if name != "polynomialize":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from circuitc.approximation.polynomials import polynomialize

    return polynomialize

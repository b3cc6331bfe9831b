"""Nested dicts, lists and tuples of arrays."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

IsLeaf = Callable[[Any], bool]


def _never(_: Any) -> bool:
    return False


def named_leaves(tree: Any, path: str = "", is_leaf: IsLeaf = _never) -> Iterator[tuple[str, Any]]:
    """Each leaf with its dotted path, in the tree's own order. None holds no leaf."""
    if is_leaf(tree) or not (tree is None or isinstance(tree, Mapping | list | tuple)):
        yield path, tree
    elif tree is not None:
        for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from named_leaves(child, f"{path}.{key}" if path else str(key), is_leaf)


def leaves(tree: Any) -> list[Any]:
    return [leaf for _, leaf in named_leaves(tree)]


def rebuild(tree: Any, new_leaves: Iterable[Any], is_leaf: IsLeaf = _never) -> Any:
    """A tree of the same structure that holds `new_leaves`."""
    supply = iter(new_leaves)

    def visit(part: Any) -> Any:
        if part is None:
            return None
        if is_leaf(part) or not isinstance(part, Mapping | list | tuple):
            return next(supply)
        if isinstance(part, Mapping):
            return {key: visit(child) for key, child in part.items()}
        children = [visit(child) for child in part]
        return type(part)(*children) if hasattr(part, "_fields") else type(part)(children)

    return visit(tree)

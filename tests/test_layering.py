"""Imports run one way, those inside functions too."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# What each package knows nothing of.
FORBIDDEN = {
    "circuitc.ir": ["circuitc.backends", "llvmlite", "numba", "jax", "torch"],
    "circuitc.backends": ["torch"],
    "circuitc.backends.rings": ["circuitc.backends.kernels", "llvmlite", "numba", "jax"],
    "circuitc.backends.kernels": ["llvmlite", "numba", "jax"],
    "circuitc.backends.source": ["circuitc.backends.cpu", "llvmlite"],
    "circuitc.backends.xla": ["circuitc.backends.cpu", "circuitc.backends.source", "llvmlite", "numba"],
}
TARGETS = [f"circuitc.backends.{name}" for name in ("cpu", "source", "xla")]
NEUTRAL = [f"circuitc.backends.{name}" for name in ("rings", "kernels", "tapes")]


def within(module, *packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts if parts[0] == "circuitc" else ("circuitc", *parts))


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


FILES = {
    module_name(path): path for name in ("ir", "backends", "circuitc") for path in (ROOT / name).rglob("*.py")
}
PACKAGES = {name.removesuffix(".__init__") for name in FILES if name.endswith(".__init__")}
IMPORTS = [(name, imported) for name, path in FILES.items() for imported in imports_of(path)]


def test_the_compiler_does_not_know_what_users_touch():
    lower = ("circuitc.ir", "circuitc.backends")
    ours = [(name, imported) for name, imported in IMPORTS if within(imported, "circuitc")]
    assert [pair for pair in ours if within(pair[0], *lower) and not within(pair[1], *lower)] == []


@pytest.mark.parametrize("package", FORBIDDEN)
def test_a_package_keeps_to_its_job(package):
    assert [
        pair for pair in IMPORTS if within(pair[0], package) and within(pair[1], *FORBIDDEN[package])
    ] == []


def test_only_the_table_of_tiers_knows_the_targets():
    users = {name for name, imported in IMPORTS if within(imported, *TARGETS) and not within(name, *TARGETS)}
    assert users == {"circuitc.backends.tiers"}
    outside = [pair for pair in IMPORTS if not within(pair[0], "circuitc.backends")]
    assert [pair for pair in outside if within(pair[1], *NEUTRAL[1:])] == []


def sibling_graph(imports):
    """For each package, the others under the same parent that it imports."""
    graph = defaultdict(set)
    for name, imported in imports:
        first, second = name.split("."), imported.split(".")
        depth = next((n for n, pair in enumerate(zip(first, second)) if pair[0] != pair[1]), 0) + 1
        importer, target = ".".join(first[:depth]), ".".join(second[:depth])
        if importer in PACKAGES and target in PACKAGES and importer != target:
            graph[importer].add(target)
    return graph


def test_no_packages_import_each_other():
    assert "circuitc.training" in graphlib.TopologicalSorter(sibling_graph(IMPORTS)).static_order()
    with pytest.raises(graphlib.CycleError):
        backwards = ("circuitc.training.trainer", "circuitc.deletion.routes")
        graphlib.TopologicalSorter(sibling_graph([*IMPORTS, backwards])).prepare()

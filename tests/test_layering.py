"""Imports run one way, those inside functions too."""

import ast
from pathlib import Path

import networkx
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
# The one exception: methods such as `circuit.to_dot()` call the modules above them that do the work.
METHODS_OF_CIRCUIT = {
    ("circuitc.ir.circuit", f"circuitc.ir.{name}")
    for name in ("stats", "printing", "networkx_bridge", "sympy_export", "drawing.dot", "drawing.svg")
}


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


def module_of(imported):
    """The file that an import runs. A name that is taken from a package comes from its `__init__`."""
    while imported not in FILES and imported not in PACKAGES:
        imported = imported.rpartition(".")[0]
    return imported if imported in FILES else f"{imported}.__init__"


def packages_in_cycles(imports):
    """Each folder's packages and loose modules form a graph, so a cycle through a loose module counts too."""
    graph = networkx.DiGraph()
    for name, imported in imports:
        if within(imported, "circuitc") and (name, module_of(imported)) not in METHODS_OF_CIRCUIT:
            first, second = name.split("."), module_of(imported).split(".")
            depth = next((n for n, (a, b) in enumerate(zip(first, second), 1) if a != b), None)
            graph.add_edge(".".join(first[:depth]), ".".join(second[:depth]))
    cycles = [own for own in networkx.strongly_connected_components(graph) if len(own) > 1]
    return PACKAGES & set().union(*cycles)


def test_no_packages_import_each_other():
    assert packages_in_cycles(IMPORTS) == set()


def test_the_modules_of_deletion_form_no_circle():
    ours = [(name, module_of(own)) for name, own in IMPORTS if within(own, "circuitc.deletion")]
    assert list(networkx.simple_cycles(networkx.DiGraph(ours))) == []


@pytest.mark.parametrize(
    ("name", "imported", "package"),
    [
        ("circuitc.training.driver", "circuitc.deletion.routes", "circuitc.training"),
        ("circuitc.training.driver", "circuitc", "circuitc.training"),
        ("circuitc.pytree", "circuitc.dsl.tensor.Tensor", "circuitc.dsl"),
        ("circuitc.ir.build", "circuitc.ir.passes.flatten", "circuitc.ir.passes"),
        ("circuitc.backends.cpu.jit", "circuitc.backends.tiers", "circuitc.backends.cpu"),
    ],
)
def test_an_import_the_wrong_way_is_found(name, imported, package):
    assert package in packages_in_cycles([*IMPORTS, (name, imported)])


def test_imports_inside_functions_are_seen():
    assert {(name, module_of(own)) for name, own in IMPORTS if within(own, "circuitc")} >= METHODS_OF_CIRCUIT

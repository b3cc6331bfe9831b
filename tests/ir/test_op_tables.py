"""Every table that has a row for each op, in one place, so that a new op's gaps are named together."""

from circuitc.backends import interpreter
from circuitc.backends.kernels import elementwise, lengths, plan
from circuitc.backends.xla import rules as xla
from circuitc.ir import fields
from circuitc.ir.measures import gates
from circuitc.ir.ops import ELEMENTWISE, INTEGER, LEAVES, LOWERED_OPS, NESTED, OPS
from circuitc.ir.passes import batch, gradient, pullbacks, scalars, series, sparsity
from circuitc.ir.passes.composite import EXPANSIONS
from circuitc.ir.polynomials import ranges

SETTLED = {"root"}  # gone before a ring runs the circuit
NO_SLOPE = {*LEAVES, *INTEGER, "lift"}
TABLES = {
    "ir/fields.py": {*fields.FIELDS},
    "ir/measures/gates.py": {*gates.COSTS, *gates.WITH_BODY},
    "ir/passes/pullbacks.py": {*pullbacks.RULES, *gradient.NESTED_RULES, "output"},
    "ir/passes/batch.py": {*batch.RULES, *batch.NESTED_RULES, "output"},
    "ir/passes/series.py": {*series.RULES, *series.NESTED_RULES, *NO_SLOPE, "output"},
    "ir/passes/scalars.py": {*scalars.RULES, "input"},
    "ir/passes/sparsity.py": {*sparsity.FOLLOWED, *ELEMENTWISE, *NESTED, "input", "output"},
    "ir/polynomials/ranges.py": {*ranges.RULES, "input"},
    "backends/interpreter.py": {*interpreter.RULES, *SETTLED, "input"},
    "backends/kernels/plan.py": {*plan.RULES, *elementwise.RULES, *EXPANSIONS, *SETTLED, "call"},
    "backends/kernels/lengths.py": {*lengths.MOVING, *lengths.OPAQUE, *ELEMENTWISE, *EXPANSIONS, *LEAVES}
    | {*SETTLED, "call", "output"},
    "backends/xla/rules.py": {*xla.RULES, *SETTLED, "input"},
}


def test_every_table_has_every_op():
    lacking = {name: sorted(set(OPS) - rows) for name, rows in TABLES.items()}
    assert {name: ops for name, ops in lacking.items() if ops} == {}
    assert set().union(*TABLES.values()) <= {*OPS, *LOWERED_OPS}
    assert set(LOWERED_OPS) <= TABLES["backends/kernels/plan.py"] & TABLES["backends/kernels/lengths.py"]

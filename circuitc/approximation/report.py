"""What `polynomialize` did to each gate, as a table and as a plot."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.backends.interpreter import interpret
from circuitc.backends.rings import Float64
from circuitc.extras import require
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, Source
from circuitc.ir.node import Node, make
from circuitc.ir.polynomials.functions import SINGULAR_AT_ZERO
from circuitc.ir.polynomials.rewriting import Choice

_POINTS = 1001
_MOST_PLOTTED = 24
_COLUMNS = 3


@dataclass(frozen=True)
class GateReport:
    gate: str
    source: Source | None
    range: tuple[float, float]
    method: str
    degree: int  # for a softmax, of its polynomial for exp
    products: float  # for each entry; products by constants do not count
    depth: int  # in such products
    errors: tuple[float, ...]  # proved in exact arithmetic: of the value, and then of each derivative
    rounding: float  # an estimate of what float64 adds to the value's error
    _pair: Circuit = field(repr=False, compare=False)  # the gate and its replacement, on `_POINTS` inputs

    @property
    def error(self) -> float:
        return self.errors[0]

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Points across the range, and the replacement's error there in float64.

        For a softmax, the first logit crosses the range while the others stay evenly spread over it.
        """
        low, high = self.range
        if self.gate in SINGULAR_AT_ZERO:
            points = np.geomspace(low, high, _POINTS)
        else:
            points = low + (high - low) * (1 - np.cos(np.linspace(0, np.pi, _POINTS))) / 2
        shape = self._pair.inputs[0].shape
        rows = np.tile(np.linspace(low, high, shape[1]), (_POINTS, 1))
        rows[:, 0] = points
        exact, replaced = interpret(self._pair, Float64(), [rows])
        return points, (replaced - exact)[:, 0]


@dataclass(frozen=True)
class Report:
    """With declared ranges it has `error_bound` and `rounding`, and after calibration `measured_error`."""

    gates: tuple[GateReport, ...]
    error_bound: float | None = None
    rounding: float | None = None
    measured_error: float | None = None

    def __str__(self) -> str:
        orders = range(1, max((len(gate.errors) for gate in self.gates), default=1))
        heads = ["gate", "line", "range", "method", "degree", "products", "depth", "proved error"]
        rows = [[*heads, *(f"derivative {order}" for order in orders), "rounding"], *map(_cells, self.gates)]
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if self.error_bound is None:
            lines.append(
                f"end-to-end error: {self.measured_error:.2g}, measured on the calibration runs, not proved"
            )
        else:
            lines.append(
                f"end-to-end error: at most {rounded_up(self.error_bound)}, proved in exact arithmetic"
            )
            lines.append(f"float64 rounding in the replacements: about {self.rounding:.1g} more, an estimate")
        return "\n".join(lines)

    __repr__ = __str__

    def plot(self, gates: Any = None) -> Any:
        """A Matplotlib figure of the error curves of `gates`, by default all, between their proved bounds."""
        gates = list(self.gates if gates is None else gates)
        if not 0 < len(gates) <= _MOST_PLOTTED:
            raise InputError(
                f"a plot shows 1 to {_MOST_PLOTTED} gates, not {len(gates)}; pass some of report.gates"
            )
        columns, rows = min(len(gates), _COLUMNS), math.ceil(len(gates) / _COLUMNS)
        figure = require("matplotlib.pyplot", "plot").figure(
            figsize=(4.5 * columns, 3 * rows), layout="constrained"
        )
        for position, gate in enumerate(gates, 1):
            axes = figure.add_subplot(rows, columns, position)
            axes.plot(*gate.curve(), linewidth=0.8, label="error in float64")
            axes.hlines([-gate.error, gate.error], *gate.range, "tab:red", "dashed", label="proved bound")
            axes.set_title(
                f"{gate.gate} {_line(gate.source)}\n{gate.method}, degree {gate.degree}", parse_math=False
            )
            if gate.gate in SINGULAR_AT_ZERO and gate.range[0] > 0:
                axes.set_xscale("log")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
        return figure


def describe(choices: Mapping[Node, Choice]) -> tuple[GateReport, ...]:
    reports = []
    for node, (guard, own) in choices.items():
        x = build.input_("x", (_POINTS, node.shape[-1] if node.op.endswith("softmax") else 1))
        operands = (x, build.broadcast(build.const(1, control=True), x.shape))[: len(node.operands)]
        pair = Circuit([x], [make(node.op, operands), own.emit(*operands)])
        ends = guard.low, guard.high
        reports.append(
            GateReport(
                node.op, node.source, ends, own.method, own.degree, *own.cost, own.errors, own.rounding, pair
            )
        )
    return tuple(reports)


def _cells(gate: GateReport) -> list[str]:
    place = [gate.gate, _line(gate.source), "[{:g}, {:g}]".format(*gate.range)]
    cost = [gate.method, str(gate.degree), f"{gate.products:.3g}", str(gate.depth)]
    return [*place, *cost, *map(rounded_up, gate.errors), f"{gate.rounding:.0e}"]


def _line(source: Source | None) -> str:
    return "" if source is None else f"{Path(source.file).name}:{source.line}"


def rounded_up(bound: float) -> str:
    """A printed bound is still a bound."""
    return f"{float(Context(2, ROUND_CEILING).create_decimal(bound)):.1e}"

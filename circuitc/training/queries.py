"""Many measurements that differ only in their data: one function, and a table of examples."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circuitc import pytree
from circuitc.dsl.convert import to_ring
from circuitc.dsl.tensor import Tensor
from circuitc.dsl.tracing import tensors_like
from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.digest import digest
from circuitc.ir.errors import ShapeError
from circuitc.ir.node import Node
from circuitc.ir.table import Table
from circuitc.training.data import count_rows, numeric_leaves


class Queries:
    """A measurement with an entry for each example, whose function is traced once.

    It goes wherever a measurement does. `queries[3]` is one of them, and `queries[:10]` some. A sketch
    that holds them knows each part for certain.

    Parameters
    ----------
    function : callable
        `function(params, example)` gives one number, in the DSL.
    data : pytree of arrays
        Each array has a row for each example.

    Examples
    --------
    >>> learner = cc.Learner(0.0, lambda m, x: (m - x) ** 2 / 2, np.array([4.0, 8.0]), cc.optim.SGD(0.5))
    >>> queries = cc.Queries(lambda m, x: m * x, np.array([1.0, 10.0]))
    >>> learner.influence(queries).tolist()
    [[-1.0, -10.0], [-3.0, -30.0]]
    """

    def __init__(self, function: Callable[[Any, Any], Any], data: Any) -> None:
        self._function, self._is_one = function, False
        self._columns = numeric_leaves(data, "data", keep_integers=True)
        self._kinds = pytree.rebuild(
            data, [np.zeros((), np.asarray(own).dtype) for own in pytree.leaves(data)]
        )
        count_rows(self._columns)

    def __len__(self) -> int:
        return len(self._columns[0])

    def __getitem__(self, key: Any) -> "Queries":
        rows, other = np.arange(len(self))[key], object.__new__(Queries)
        columns = [column[rows.reshape(-1)] for column in self._columns]
        vars(other).update(vars(self), _columns=columns, _is_one=not rows.shape)
        count_rows(columns)
        return other

    def __call__(self, params: Any) -> Tensor:
        """All their values, for use within another measurement."""
        return Tensor(self._looped(lambda example: self._of(params, example)))

    def _of(self, params: Any, example: Sequence[Node]) -> Node:
        value = to_ring(self._function(params, tensors_like(self._kinds, example)))
        if value.shape:
            raise ShapeError(f"a query gives one number for an example, not shape {value.shape}")
        return value

    def _looped(self, value_of: Callable[[list[Node]], Node]) -> Node:
        tables = [build.table(own, own.dtype.kind != "f") for own in self._columns]
        _, (values,) = nested.scan(
            lambda _, example: ([], [value_of(example)]), [], tables, len(self), name="query"
        )
        return build.reshape(values, ()) if self._is_one else values

    def _traced(
        self, params: Any, inputs: Sequence[Node], finish: Callable[[Circuit], Circuit]
    ) -> "Measured":
        example = [
            build.input_(f"column{n}", own.shape[1:], own.dtype.kind != "f")
            for n, own in enumerate(self._columns)
        ]
        one = finish(Circuit([*inputs, *example], [self._of(params, example)], "query"))
        whole = Circuit(inputs, [self._looped(lambda own: one.apply([*inputs, *own])[0])], "queries")
        return Measured(whole, one, self._columns)


class Measured(Circuit):
    """A measurement's circuit, with how it is best run.

    For `Queries`, `one` takes the parameters and then one row of each of the `columns`.
    """

    def __init__(
        self,
        circuit: Circuit,
        one: Circuit | None = None,
        columns: Sequence[np.ndarray] = (),
        tier: str | None = None,
    ) -> None:
        super().__init__(circuit.inputs, circuit.outputs, circuit.name, circuit.guard)
        self.with_lines_of(circuit)
        self.one, self.columns, self.tier = one, columns, tier
        self.compiled: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        if self.one is None and self.tier is None:
            return super().__reduce__()
        return Measured, (self.with_outputs(self.outputs), self.one, self.columns, self.tier)

    def example(self, row: int) -> list[np.ndarray]:
        return [column[row, ...] for column in self.columns]

    def keys(self) -> list[str]:
        """For each of some `Queries`, a hash of its function and its example."""
        function = digest(self.one) if self.one else ""
        texts = (
            " ".join([function, *(Table(own).digest for own in self.example(row))])
            for row in range(self.outputs[0].size)
        )
        return [hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts] if self.one else []

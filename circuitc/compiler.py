"""`cc.compile`: from a circuit to something that can be called."""

from collections.abc import Callable
from typing import Any

import numpy as np

from circuitc.backends.interpreter import interpret
from circuitc.backends.rings import Float64, Ring
from circuitc.ir.circuit import Circuit


def compile(circuit: Circuit, ring: Ring | None = None) -> Callable[..., Any]:
    chosen = ring or Float64()

    def run(*values: Any) -> Any:
        arrays = [
            np.asarray(value, np.int64) if node.control else chosen.asarray(value, node.attrs[0])
            for value, node in zip(values, circuit.inputs, strict=True)
        ]
        outputs = interpret(circuit, chosen, arrays)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return run

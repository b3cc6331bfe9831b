"""circuitc: write a computation in Python, transform it as a circuit, and compile it over any ring."""

import importlib
from typing import TYPE_CHECKING, Any

from circuitc import nn
from circuitc.backends import rings
from circuitc.derivatives import hessian, hvp, jacobian, jvp, value_and_grad
from circuitc.dsl import calls as _calls  # noqa: F401 (registers NumPy's functions)
from circuitc.dsl.functions import (
    abs,
    arange,
    asarray,
    asindex,
    broadcast_to,
    concatenate,
    cos,
    einsum,
    erf,
    exp,
    gather,
    log,
    logsumexp,
    max,
    maximum,
    mean,
    minimum,
    reciprocal,
    reshape,
    rsqrt,
    sin,
    sqrt,
    stack,
    stop_gradient,
    sum,
    tanh,
    transpose,
    where,
    zeros,
)
from circuitc.dsl.loops import while_loop
from circuitc.dsl.matrices import expm, solve_triangular
from circuitc.dsl.roots import find_root
from circuitc.dsl.tensor import Tensor
from circuitc.dsl.tracing import Index, call, function, scan, trace, vmap
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import CircuitError
from circuitc.ir.verify import verify

if TYPE_CHECKING:
    from circuitc import optim
    from circuitc.approximation import polynomialize
    from circuitc.compiler import compile
    from circuitc.deletion.api import load_sketch, plan_sketch, sketch
    from circuitc.deletion.learner import Learner
    from circuitc.equivalence import equivalent
    from circuitc.exporting import export
    from circuitc.ir.networkx_bridge import from_networkx
    from circuitc.ir.passes.flatten import flatten
    from circuitc.ir.passes.optimize import optimize
    from circuitc.ir.passes.series import series
    from circuitc.ir.sympy_bridge import from_sympy
    from circuitc.ir.text import parse
    from circuitc.proofs.quantizing import fixed_point
    from circuitc.proofs.systems import r1cs
    from circuitc.pytorch.importing import from_torch
    from circuitc.sparse import sparse_hessian, sparse_jacobian
    from circuitc.training.batches import Batches
    from circuitc.training.queries import Queries

__version__ = "0.3.0"

__all__ = [
    "Batches",
    "Circuit",
    "CircuitError",
    "Index",
    "Learner",
    "Queries",
    "Tensor",
    "abs",
    "arange",
    "asarray",
    "asindex",
    "broadcast_to",
    "call",
    "compile",
    "concatenate",
    "cos",
    "einsum",
    "equivalent",
    "erf",
    "exp",
    "expm",
    "export",
    "find_root",
    "fixed_point",
    "flatten",
    "from_networkx",
    "from_sympy",
    "from_torch",
    "function",
    "gather",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "load_sketch",
    "log",
    "logsumexp",
    "max",
    "maximum",
    "mean",
    "minimum",
    "nn",
    "optim",
    "optimize",
    "parse",
    "plan_sketch",
    "polynomialize",
    "r1cs",
    "reciprocal",
    "reshape",
    "rings",
    "rsqrt",
    "scan",
    "series",
    "sin",
    "sketch",
    "solve_triangular",
    "sparse_hessian",
    "sparse_jacobian",
    "sqrt",
    "stack",
    "stop_gradient",
    "sum",
    "tanh",
    "trace",
    "transpose",
    "value_and_grad",
    "verify",
    "vmap",
    "where",
    "while_loop",
    "zeros",
]

# Imported on first use, to keep `import circuitc` quick.
_LAZY = {
    "compile": "circuitc.compiler",
    "export": "circuitc.exporting",
    "flatten": "circuitc.ir.passes.flatten",
    "optimize": "circuitc.ir.passes.optimize",
    "series": "circuitc.ir.passes.series",
    "sparse_jacobian": "circuitc.sparse",
    "sparse_hessian": "circuitc.sparse",
    "parse": "circuitc.ir.text",
    "from_torch": "circuitc.pytorch.importing",
    "from_sympy": "circuitc.ir.sympy_bridge",
    "from_networkx": "circuitc.ir.networkx_bridge",
    "equivalent": "circuitc.equivalence",
    "polynomialize": "circuitc.approximation",
    "fixed_point": "circuitc.proofs.quantizing",
    "r1cs": "circuitc.proofs.systems",
    "Learner": "circuitc.deletion.learner",
    "Queries": "circuitc.training.queries",
    "Batches": "circuitc.training.batches",
    "sketch": "circuitc.deletion.api",
    "plan_sketch": "circuitc.deletion.api",
    "load_sketch": "circuitc.deletion.api",
}


def __getattr__(name: str) -> Any:
    if name in ("optim", "models", "pytorch", "removal"):
        return importlib.import_module(f"circuitc.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'circuitc' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_LAZY[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

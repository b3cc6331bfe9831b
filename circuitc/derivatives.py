"""The derivative passes, as users call them: on a circuit, or on a function and its shapes."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from circuitc.dsl.tracing import trace
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import TraceError
from circuitc.ir.passes import derivatives, gradient

Result = TypeVar("Result", covariant=True)
Names = str | Sequence[str] | None

_SHAPES = """    **shapes
        Where `circuit` is a function, the shapes to `trace` it with.

    Returns
"""


class Derivative(Protocol[Result]):
    def __call__(self, circuit: Circuit | Callable[..., Any], wrt: Names = None, **shapes: Any) -> Result: ...


def taking_functions(of_circuit: Callable[[Circuit, Names], Result]) -> Derivative[Result]:
    name = of_circuit.__name__

    def derivative(circuit: Circuit | Callable[..., Any], wrt: Names = None, **shapes: Any) -> Result:
        if isinstance(circuit, Circuit) and shapes:
            raise TraceError(f"{name} got a circuit, which has its shapes already, and also {list(shapes)}")
        if not isinstance(circuit, Circuit) and not (callable(circuit) and shapes):
            raise TraceError(
                f"{name} takes a circuit, or a function and its shapes as in cc.{name}(f, x=(3,)); "
                f"it got {type(circuit).__name__}{' and no shapes' * callable(circuit)}"
            )
        return of_circuit(circuit if isinstance(circuit, Circuit) else trace(circuit, **shapes), wrt)

    signature = inspect.signature(derivative)
    functools.update_wrapper(derivative, of_circuit)
    derivative.__signature__ = signature.replace(  # type: ignore[attr-defined]
        return_annotation=inspect.signature(of_circuit).return_annotation
    )
    derivative.__doc__ = (of_circuit.__doc__ or "").replace("\n    Returns\n", _SHAPES, 1)
    return derivative


value_and_grad = taking_functions(gradient.value_and_grad)
jacobian = taking_functions(derivatives.jacobian)
jvp = taking_functions(derivatives.jvp)
hessian = taking_functions(derivatives.hessian)
hvp = taking_functions(derivatives.hvp)

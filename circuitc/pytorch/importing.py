"""`cc.from_torch`."""

import inspect
import warnings

import torch

from circuitc import pytree
from circuitc.dsl.tensor import traced
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import TraceError
from circuitc.pytorch.graphs import Graph
from circuitc.pytorch.tensors import kind_of


def from_torch(
    module: torch.nn.Module, *example_inputs: torch.Tensor, **named_inputs: torch.Tensor
) -> Circuit:
    """A module's forward pass as a circuit, with its present weights as constants.

    Parameters
    ----------
    module : torch.nn.Module
        It is not changed. Each of its parts keeps its mode, but outside a learner dropout does nothing.
    *example_inputs, **named_inputs : torch.Tensor
        Only their shapes and types count. Integer and boolean tensors become index inputs.

    Returns
    -------
    Circuit
        Its inputs are named as in `forward`. Its outputs are the tensors that `forward` returns, in order.

    Examples
    --------
    >>> import torch
    >>> layer, x = torch.nn.Linear(3, 2), torch.ones(5, 3)
    >>> run = cc.compile(cc.from_torch(layer, x))
    >>> np.allclose(run(x.numpy()), layer(x).detach().numpy(), atol=1e-6)
    True
    """
    examples = [*example_inputs, *named_inputs.values()]
    if not all(isinstance(example, torch.Tensor) for example in examples):
        raise TraceError(
            "the example inputs must be tensors; fix any other argument in a module around this one"
        )

    def forward(model: torch.nn.Module, *inputs: torch.Tensor) -> object:
        count = len(example_inputs)
        return _tensors_in(model(*inputs[:count], **dict(zip(named_inputs, inputs[count:]))))

    graph = Graph(module, forward, examples, by_inputs=True)
    if any(draw.kept_share is not None for draw in graph.draws):
        warnings.warn("the circuit leaves out dropout, as it would after module.eval()", stacklevel=2)
    names = [*_positional_names(module, len(example_inputs)), *named_inputs]
    kinds = [kind_of(example.dtype) for example in examples]
    inputs = [
        build.input_(name, tuple(example.shape), kind != "f")
        for name, example, kind in zip(names, examples, kinds)
    ]
    outputs = graph.run({}, list(map(traced, inputs, kinds))).outputs
    if not outputs:
        raise TraceError(f"{type(module).__name__} returned no tensor")
    return Circuit(inputs, [output.node for output in outputs], type(module).__name__)


def _tensors_in(result: object) -> list[torch.Tensor]:
    """Anything else that a model returns, such as a cache of keys and values, is left out."""
    return [leaf for leaf in pytree.leaves(result) if isinstance(leaf, torch.Tensor)]


def _positional_names(module: torch.nn.Module, count: int) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    named = [own.name for own in parameters if own.kind in (own.POSITIONAL_ONLY, own.POSITIONAL_OR_KEYWORD)]
    return [*named, *(f"input{position}" for position in range(len(named), count))][:count]

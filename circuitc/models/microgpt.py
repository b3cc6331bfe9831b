"""A small character-level transformer, after Gunn, "How to sketch a learning algorithm" (2604.07328)."""

import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import circuitc as cc
from circuitc import nn
from circuitc.ir.errors import InputError
from circuitc.models.weights import seeded_weights


def learner(
    names: Sequence[str],
    init: Any = None,
    *,
    layers: int = 1,
    width: int = 16,
    heads: int = 4,
    block: int = 16,
    seed: int = 0,
    optimizer: "cc.optim.Optimizer | None" = None,
    batches: "cc.Batches | None" = None,
    context: Mapping[str, Any] | None = None,
    **options: Any,
) -> "cc.Learner":
    """The training of the transformer on texts: by default one pass of Adam, with one text a step.

    Parameters
    ----------
    names : sequence of str
    init : optional
        Initial weights: anything that `load_weights` reads.
    layers, width, heads : int
        The size of the model.
    block : int
        Only this many predictions of each text count.
    seed : int
        Of the initial weights.
    optimizer, batches, context, **options
        Those of `cc.Learner`.

    Returns
    -------
    cc.Learner

    Examples
    --------
    >>> from circuitc.models import microgpt
    >>> microgpt.learner(["anna", "max"]).labels
    ['anna', 'max']
    """
    if isinstance(names, str) or len(names) == 0 or not all(isinstance(name, str) for name in names):
        raise InputError("microgpt needs a list of one or more strings")
    if min(layers, width, heads, block) < 1:
        raise InputError("layers, width, heads and block must all be at least 1")
    letters = set("".join(names))
    vocabulary = (
        string.ascii_lowercase if letters <= set(string.ascii_lowercase) else "".join(sorted(letters))
    )
    tokens = len(vocabulary) + 1
    outer = {"wte": (tokens, width), "wpe": (block, width), "lm_head": (tokens, width)}
    inner = dict.fromkeys(("wq", "wk", "wv", "wo"), (width, width))
    inner |= {"fc1": (4 * width, width), "fc2": (width, 4 * width)}

    def draw(generator: np.random.Generator) -> Any:
        def matrices(shapes: Mapping[str, tuple[int, int]]) -> dict[str, np.ndarray]:
            return {name: generator.normal(0, 0.08, shape) for name, shape in shapes.items()}

        return {**matrices(outer), "layers": [matrices(inner) for _ in range(layers)]}

    if options.get("units") is None:
        options.setdefault("labels", names)
    # The second column counts predictions, of which the last is the text's end.
    lengths = [f"length is {max(count - 1, 0)}{' or more' * (count == block)}" for count in range(block + 1)]
    described = {
        "model": "microgpt",
        "vocabulary": vocabulary,
        "heads": heads,
        "group_names": {"data.1": lengths},
    }
    return cc.Learner(
        seeded_weights(draw, seed, init),
        lambda params, example: loss(params, example, heads),
        encode(names, vocabulary, block),
        optimizer or cc.optim.Adam(cc.optim.linear_decay(0.01), beta1=0.85, beta2=0.99, eps=1e-3),
        batches,
        context={**(context or {}), **described},
        **options,
    )


def loss(params: Any, example: tuple[cc.Tensor, cc.Tensor], heads: int) -> cc.Tensor:
    """The mean cross-entropy of the first `length` next-token predictions.

    Parameters
    ----------
    params : dict
    example : (tokens, length)
        One row of what `encode` gives.
    heads : int

    Returns
    -------
    Tensor

    Examples
    --------
    >>> from circuitc.models import microgpt
    >>> tokens, lengths = microgpt.encode(["max"], "abcdefghijklmnopqrstuvwxyz", 16)
    >>> query = lambda params: microgpt.loss(params, (cc.asindex(tokens[0]), cc.asindex(lengths[0])), 4)
    >>> microgpt.learner(["anna"]).measurement(query).outputs[0].shape
    ()
    """
    tokens, length = example
    x = nn.rms_norm(nn.embedding(tokens[:-1], params["wte"]) + params["wpe"])
    for layer in params["layers"]:
        h = nn.rms_norm(x)
        query, key, value = (nn.linear(h, layer[name]) for name in ("wq", "wk", "wv"))
        x = x + nn.linear(nn.causal_attention(query, key, value, heads, length), layer["wo"])
        x = x + nn.linear(nn.gelu(nn.linear(nn.rms_norm(x), layer["fc1"])), layer["fc2"])
    return nn.cross_entropy(nn.linear(x, params["lm_head"]), tokens[1:], length)


def encode(names: Sequence[str], vocabulary: str, block: int) -> tuple[np.ndarray, np.ndarray]:
    """Each name between boundary tokens and padded with them, and how many predictions it gives.

    Parameters
    ----------
    names : sequence of str
    vocabulary : str
    block : int
        The most predictions for one name.

    Returns
    -------
    tokens, lengths : numpy.ndarray

    Examples
    --------
    >>> from circuitc.models import microgpt
    >>> [array.tolist() for array in microgpt.encode(["ba"], "ab", 4)]
    [[[2, 1, 0, 2, 2]], [3]]
    """
    numbers = {letter: number for number, letter in enumerate(vocabulary)}
    tokens = np.full((len(names), block + 1), len(vocabulary))
    for row, name in zip(tokens, names):
        if unknown := sorted(set(name) - set(numbers)):
            raise InputError(f"{name!r} has characters outside the vocabulary {vocabulary!r}: {unknown}")
        row[1 : len(name) + 1] = [numbers[letter] for letter in name[:block]]
    return tokens, np.array([min(block, len(name) + 1) for name in names])


@dataclass(frozen=True)
class _Loss:
    texts: str | tuple[str, ...]

    def __call__(self, params: Any, context: Mapping[str, Any] | None = None) -> cc.Tensor:
        context = context or {"vocabulary": string.ascii_lowercase, "heads": 4}
        texts = [self.texts] if isinstance(self.texts, str) else self.texts
        examples = encode(texts, context["vocabulary"], len(params["wpe"]))
        _, losses = cc.scan(
            lambda _, example: (None, loss(params, example, context["heads"])), None, examples
        )
        return losses[0] if isinstance(self.texts, str) else losses


def loss_on(text: str | Sequence[str]) -> _Loss:
    """A measurement: the trained model's mean cross-entropy on a text.

    Parameters
    ----------
    text : str or sequence of str
        For several texts the measurement is a vector of their losses.

    Returns
    -------
    callable

    Examples
    --------
    >>> from circuitc.models import microgpt
    >>> microgpt.learner(["anna", "max"]).measurement(microgpt.loss_on(["ann", "al"])).outputs[0].shape
    (2,)
    """
    return _Loss(text if isinstance(text, str) else tuple(text))

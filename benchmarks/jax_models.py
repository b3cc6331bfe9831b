"""The same trainings in JAX: one jitted scan, in float64."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.jet import jet


class Training(NamedTuple):
    """`step(state, step's inputs, weights)` gives the next state, whose first entry is the parameters."""

    step: Callable[..., Any]
    state: Any
    inputs: Any
    batch: int

    def __call__(self, downweights: jax.Array) -> Any:
        weights = (1 - downweights).reshape(-1, self.batch)
        return jax.lax.scan(
            lambda state, x: (self.step(state, *x), None), self.state, (self.inputs, weights)
        )[0][0]


def microgpt_loss(params: Any, tokens: jax.Array, length: jax.Array, heads: int = 4) -> jax.Array:
    def rms(x: jax.Array) -> jax.Array:
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)

    size = len(tokens) - 1
    x = rms(params["wte"][tokens[:-1]] + params["wpe"][:size])
    for layer in params["layers"]:
        q, k, v = ((rms(x) @ layer[name].T).reshape(size, heads, -1) for name in ("wq", "wk", "wv"))
        scores = jnp.einsum("thd,uhd->htu", q, k) / np.sqrt(q.shape[-1]) + np.triu(
            np.full((size, size), -1e30), 1
        )
        x = x + jnp.einsum("htu,uhd->thd", jax.nn.softmax(scores), v).reshape(size, -1) @ layer["wo"].T
        x = x + gelu(rms(x) @ layer["fc1"].T) @ layer["fc2"].T
    chosen = jax.nn.log_softmax(x @ params["lm_head"].T) * jax.nn.one_hot(tokens[1:], len(params["lm_head"]))
    return -(chosen.sum(-1) * (np.arange(size) < length)).sum() / length


def gelu(x: jax.Array) -> jax.Array:
    return x * (1 + jax.lax.erf(x / np.sqrt(2))) / 2


def microgpt(params: Any, tokens: np.ndarray, lengths: np.ndarray, batch: int = 1) -> Training:
    """Sequences are padded only to the longest one in the data."""
    tokens, steps = tokens[:, : lengths.max() + 1], len(tokens) // batch

    def batch_loss(params: Any, tokens: jax.Array, lengths: jax.Array, weights: jax.Array) -> jax.Array:
        if batch == 1:
            return weights[0] * microgpt_loss(params, tokens[0], lengths[0])
        return (weights * jax.vmap(functools.partial(microgpt_loss, params))(tokens, lengths)).mean()

    def step(state: Any, inputs: Any, weights: jax.Array) -> Any:
        (params, mean, square), (tokens, lengths, stride, unbias) = state, inputs
        gradient = jax.grad(batch_loss)(params, tokens, lengths, weights)
        mean = jax.tree.map(lambda m, g: 0.85 * m + 0.15 * g, mean, gradient)
        square = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, square, gradient)
        params = jax.tree.map(
            lambda p, m, v: p - stride * m * jax.lax.rsqrt(unbias * v + 1e-3), params, mean, square
        )
        return params, mean, square

    count, zeros = np.arange(1, steps + 1), jax.tree.map(np.zeros_like, params)
    strides = 0.01 * (1 - (count - 1) / steps) / (1 - 0.85**count)
    inputs = (tokens.reshape(steps, batch, -1), lengths.reshape(steps, batch), strides, 1 / (1 - 0.99**count))
    return Training(step, (params, zeros, zeros), inputs, batch)


def mlp(params: Any, features: np.ndarray, targets: np.ndarray, batch: int, rate: float) -> Training:
    def batch_loss(params: Any, x: jax.Array, chosen: jax.Array, weights: jax.Array) -> jax.Array:
        first, last = params["layers"]
        logits = gelu(x @ first["weight"].T + first["bias"]) @ last["weight"].T + last["bias"]
        return -(weights * (jax.nn.log_softmax(logits) * chosen).sum(-1)).mean()

    def step(state: Any, inputs: Any, weights: jax.Array) -> Any:
        gradient = jax.grad(batch_loss)(state[0], *inputs, weights)
        return (jax.tree.map(lambda p, g: p - rate * g, state[0], gradient),)

    steps, chosen = len(features) // batch, np.eye(targets.max() + 1)[targets]
    return Training(
        step, (params,), (features.reshape(steps, batch, -1), chosen.reshape(steps, batch, -1)), batch
    )


def nested_jvp(training: Training, direction: jax.Array) -> list[Any]:
    """The parameters' derivatives of orders 1 to 3 along a real direction."""

    def deeper(function: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
        def derivatives(z: jax.Array) -> list[Any]:
            values, slopes = jax.jvp(function, (z,), (1.0,))
            return [*values, slopes[-1]]

        return derivatives

    return deeper(deeper(deeper(lambda z: [training(z * direction)])))(0.0)[1:]


def taylor_mode(training: Training, direction: jax.Array) -> list[Any]:
    """The same by `jet`. It has no rule for scan, so it goes inside the loop."""
    leaves, structure = jax.tree.flatten(training.state)

    def step(carry: Any, inputs: Any) -> Any:
        def flat_step(weights: jax.Array, *state: jax.Array) -> list[jax.Array]:
            return jax.tree.leaves(training.step(jax.tree.unflatten(structure, state), inputs[0], weights))

        slope = -inputs[1]
        values, series = jet(
            flat_step, (jnp.ones_like(slope), *carry[0]), ([slope, 0 * slope, 0 * slope], *carry[1])
        )
        return (list(values), [list(terms) for terms in series]), None

    start = (leaves, [[jnp.zeros_like(leaf)] * 3 for leaf in leaves])
    (_, series), _ = jax.lax.scan(step, start, (training.inputs, direction.reshape(-1, training.batch)))
    return [jax.tree.unflatten(structure, [terms[order] for terms in series])[0] for order in range(3)]

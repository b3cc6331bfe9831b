"""The array library that gates' records are given: JAX's NumPy, with the special functions in it."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special

from circuitc.backends.complex_erf import NEAR, SCALE, far_coefficients, near_coefficients
from circuitc.ir.errors import UnsupportedError


class _Library:
    def __getattr__(self, name: str) -> Any:
        for module in (jnp, jax.scipy.special):
            if hasattr(module, name):
                return getattr(module, name)
        raise UnsupportedError(f'JAX has no {name}; tier="tensor" has it')

    def erf(self, x: jax.Array) -> jax.Array:
        if not jnp.iscomplexobj(x):
            return jax.scipy.special.erf(x)
        near = x * jnp.polyval(jnp.asarray(near_coefficients(), x.dtype), x * x)
        return jnp.where(abs(x) < NEAR, near, 1 - self.erfc(x))

    def erfc(self, x: jax.Array) -> jax.Array:
        if not jnp.iscomplexobj(x):
            return jax.scipy.special.erfc(x)
        negative = x.real < 0
        z = jnp.where(negative, -x, x)
        total = jnp.polyval(jnp.asarray(far_coefficients(), x.dtype), (SCALE - z) / (SCALE + z))
        tail = jnp.exp(-z * z) * (2 * total / (SCALE + z) + 1 / math.sqrt(math.pi)) / (SCALE + z)
        return jnp.where(negative, 2 - tail, tail)


LIBRARY = _Library()

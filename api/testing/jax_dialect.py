"""JAX, for the checker."""

from __future__ import annotations

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .calls import Values
from .dialects import Arrays, Dialect, Flat, Pullback


class JaxDialect(Dialect):
    name = "JAX's arrays"
    spelling = "np.array({0}, '{1}')"  # since JAX's own would be cut to 32 bits
    has_complex = True

    def scope(self, seed: int) -> contextlib.AbstractContextManager[object]:
        return jax.enable_x64(True)

    def owns(self, x: object) -> bool:
        return isinstance(x, jax.Array)

    def constant(self, values: Values) -> jax.Array:
        return jax.device_put(np.array(values))

    variable = constant

    def values_of(self, x: jax.Array) -> Values:
        return np.array(x)

    def argument(self, x: jax.Array, is_complex: bool) -> jax.Array:
        return jax.lax.complex(x[..., 0], x[..., 1]) if is_complex else x

    def as_real(self, y: jax.Array) -> jax.Array | None:
        if jnp.iscomplexobj(y):
            return jnp.stack([y.real, y.imag], -1)
        return y if jnp.issubdtype(y.dtype, jnp.floating) else None

    def is_connected(self, y: jax.Array) -> bool:
        return True

    def call(self, function: Flat, arrays: Arrays) -> list[Any]:
        return function(arrays)

    def pullback(self, function: Flat, arrays: Arrays, nests: bool, repeats: bool) -> Pullback:
        outputs, pull = jax.vjp(function, list(arrays))
        return Pullback(
            outputs, lambda heads: pull([g.astype(y.dtype) for g, y in zip(heads, outputs, strict=True)])[0]
        )

    def vjp(self, function: Flat, arrays: Arrays, heads: Arrays) -> list[Any]:
        outputs, pull = self.pullback(function, arrays, False, False)
        return [*outputs, *pull(heads)]

    def jvp(self, function: Flat, arrays: Arrays, tangents: Arrays) -> list[Any]:
        return jax.jvp(function, [list(arrays)], [list(tangents)])[1]

    def vmap(self, function: Flat) -> Flat:
        return jax.vmap(function)

    def jit(self, function: Flat) -> Flat:
        return jax.jit(function)

"""PyTorch and JAX, as the planted gradients use them."""

import jax
import jax.numpy as jnp
import torch

from tests.planted import Library


class Torch(Library):
    module = torch

    def half(self, x):
        return x.half().to(x.dtype)

    def put(self, x, indices, values):
        return x.index_put((indices,), values)

    def add_at(self, x, indices, values):
        return x.index_add(0, indices, values)

    def operator(self, forward, backward):
        def save(context, *xs):
            context.save_for_backward(*xs)
            return forward(self, *xs)

        def pull(context, g):
            return self.gradients(backward, g, context.saved_tensors)

        methods = {"forward": staticmethod(save), "backward": staticmethod(pull)}
        return type("Planted", (torch.autograd.Function,), methods).apply


class Jax(Library):
    module = jnp

    def constant(self, x):
        return jax.lax.stop_gradient(x)

    def put(self, x, indices, values):
        return x.at[indices].set(values)

    def add_at(self, x, indices, values):
        return x.at[indices].add(values)

    def as_theirs(self, g):
        return jnp.conj(g)

    def operator(self, forward, backward):
        function = jax.custom_vjp(lambda *xs: forward(self, *xs))
        function.defvjp(lambda *xs: (function(*xs), xs), lambda xs, g: self.gradients(backward, g, xs))
        return function

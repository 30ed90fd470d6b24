"""Prints the manual's table of which checker catches which planted bug: ``python -m tests.interop.planted_table``."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.test_util import check_grads
from torch.autograd.gradcheck import GradcheckError

from gradloom.testing import check_gradients
from tests.planted import PLANTED

from .libraries import Jax, Torch


def tensors(inputs):
    return [torch.tensor(x, requires_grad=x.dtype.kind in "fc") for x in inputs]


def by_jax(f, inputs):
    floats, rest = ([jnp.asarray(x) for x in inputs if (x.dtype.kind in "fc") == flag] for flag in (True, False))
    check_grads(lambda *xs: f(*map(jnp.asarray, xs), *rest), floats, order=2, modes=["rev"])


CHECKERS = {
    "`check_gradients`": (Torch(), lambda f, inputs: check_gradients(f, *tensors(inputs))),
    "`gradcheck`": (Torch(), lambda f, inputs: torch.autograd.gradcheck(f, tensors(inputs))),
    "and `gradgradcheck`": (
        Torch(),
        lambda f, xs: torch.autograd.gradcheck(f, tensors(xs)) and torch.autograd.gradgradcheck(f, tensors(xs)),
    ),
    "`check_grads`": (Jax(), by_jax),
}


def objections(planted, backward):
    for library, check in CHECKERS.values():
        try:
            check(library.operator(planted.forward, backward), planted.inputs(np.random.default_rng(0)))
        except (AssertionError, GradcheckError):
            yield True
        else:
            yield False


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    caught = [list(objections(each, each.wrong)) for each in PLANTED]
    row("Bug", *CHECKERS)
    row(*["---"] * (1 + len(CHECKERS)))
    for each, flags in zip(PLANTED, caught, strict=True):
        row(each.name, *["caught" if flag else "" for flag in flags])
    row(f"**Caught, of {len(PLANTED)}**", *np.sum(caught, 0))
    row("**Twins accused**", *np.sum([list(objections(each, each.right)) for each in PLANTED], 0))

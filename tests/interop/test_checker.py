import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import gradloom.numpy as xp
from gradloom import nd
from gradloom.interop import from_jax, from_torch, to_jax, to_torch
from gradloom.testing import Fixed, check_gradients
from tests.planted import PLANTED

from .functions import soft_dtw, vectors
from .libraries import Jax, Torch

POINT = np.array([[0.3, -1.2, 2.0], [0.1, 0.7, -0.4]])


# JAX compiles each operator for each shape, so it gets every fifth.
@pytest.mark.parametrize(
    ("library", "planted"),
    [*((Torch, each) for each in PLANTED), *((Jax, each) for each in PLANTED[3::5])],
    ids=lambda x: getattr(x, "name", None),
)
def test_the_twin_passes_and_the_bug_is_caught(library, planted):
    inputs = planted.inputs(np.random.default_rng(0))
    check_gradients(library().operator(planted.forward, planted.right), *inputs)
    with pytest.raises(AssertionError):
        check_gradients(library().operator(planted.forward, planted.wrong), *inputs)


def function_of(**methods):
    """``x * x``, with some methods replaced."""

    def forward(context, x):
        context.save_for_backward(x)
        context.save_for_forward(x)
        return x * x

    methods = {"forward": forward, "backward": lambda context, g: 2 * g * context.saved_tensors[0]} | methods
    return type("Square", (torch.autograd.Function,), {name: staticmethod(f) for name, f in methods.items()}).apply


@pytest.mark.parametrize("make", [np.asarray, list, torch.tensor, xp.asarray, nd.array])
def test_a_pytorch_function_is_run_by_pytorch_whatever_its_inputs_are(make):
    check_gradients(function_of(), make([1.0, 2.0]))
    with pytest.raises(AssertionError, match="order 1"):
        check_gradients(function_of(backward=lambda context, g: g * 1000), make([1.0, 2.0]))


def test_a_function_that_mixes_libraries_without_the_bridge_is_refused():
    wrong = function_of(backward=lambda context, g: g * 1000)
    with pytest.raises(TypeError, match="from_torch"):
        check_gradients(lambda x: nd.exp(wrong(x)), POINT)
    with pytest.raises(AssertionError, match="order 1"):
        check_gradients(lambda x: nd.exp(from_torch(wrong)(x)), POINT)
    with pytest.raises(TypeError, match="no result of the function has a gradient"):
        check_gradients(lambda x: x.detach().sin(), torch.tensor(POINT))


def overwriting_forward(context, x):
    context.save_for_backward(x.clone())
    return x.mul_(x).clone()


def by_memory_order(context, g):
    (x,) = context.saved_tensors
    return 2 * x * g.as_strided(g.shape, torch.empty(g.shape).stride())


SHARED = []


def forward_with_shared_state(context, x):
    SHARED[:] = [x]
    return x * x


@pytest.mark.parametrize(
    ("methods", "complaint"),
    [
        ({"forward": overwriting_forward}, "the function changes its input"),
        ({"backward": lambda c, g: g.mul_(2) * c.saved_tensors[0]}, "changes its head gradient"),
        ({"backward": lambda c, g: c.saved_tensors[0].data.mul_(2) * g}, "the backward pass changes an input"),
        ({"backward": by_memory_order}, "not contiguous"),
        ({"backward": lambda c, g: 2 * g.view(-1).view(g.shape) * c.saved_tensors[0]}, "raises .* not contiguous"),
        ({"jvp": lambda c, t: t * c.saved_tensors[0]}, "forward mode differs"),
        ({"forward": forward_with_shared_state, "backward": lambda c, g: 2 * g * SHARED[0]}, "a later call changes"),
    ],
)
def test_each_property_is_named(methods, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_gradients(function_of(**methods), torch.tensor(POINT))


def test_a_wrong_batching_rule():
    double = jax.custom_batching.custom_vmap(lambda x: x * 2)
    double.def_vmap(lambda size, mapped, x: (x[::-1] * 2, True))
    f = jax.custom_jvp(double)
    f.defjvp(lambda xs, ts: (f(*xs), 2 * ts[0]))
    with pytest.raises(AssertionError, match="vmap differs from a loop"):
        check_gradients(f, jnp.asarray(POINT))


def test_a_second_order_is_checked_unless_the_function_says_that_it_has_none():
    once = torch.autograd.function.once_differentiable(lambda context, g: 2 * g * context.saved_tensors[0])
    check_gradients(function_of(backward=once), POINT)
    with pytest.raises(NotImplementedError, match="once_differentiable"):
        check_gradients(function_of(backward=once), POINT, order=2)


@pytest.mark.parametrize("library", [Torch, Jax])
def test_the_printed_lines_reproduce_a_failure(library):
    planted = next(each for each in PLANTED if each.name.startswith("gather"))
    f = library().operator(planted.forward, planted.wrong)
    with pytest.raises(AssertionError) as caught:
        check_gradients(f, *planted.inputs(np.random.default_rng(0)))
    lines = re.findall(r"^    (\S.*)", str(caught.value).partition("To reproduce")[2], re.MULTILINE)
    with pytest.raises(AssertionError, match="order 1"):
        exec("\n".join(lines), {"f": f, "np": np, "torch": torch, "Fixed": Fixed, "check_gradients": check_gradients})


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.sort(-1).values.cumsum(0),
        lambda x: x.median(-1).values,
        lambda x: torch.nn.functional.dropout(x.relu() @ x.T.abs()),
        lambda x: torch.nn.functional.layer_norm(x, x.shape[-1:]).log_softmax(-1),
        lambda x: torch.fft.rfft(x) * x.amax(),
        lambda x: jax.nn.gelu(x).max(0),
        from_jax(jax.nn.softmax),
    ],
)
def test_the_peers_own_functions_pass_and_no_stream_moves(f):
    before = torch.get_rng_state()
    check_gradients(f, POINT)
    assert torch.equal(before, torch.get_rng_state()) and not jax.config.jax_enable_x64


@pytest.mark.parametrize("lend", [to_torch, to_jax])
def test_a_lent_function_passes(lend):
    check_gradients(lend(lambda a, b: soft_dtw(a, b, 0.7)), *vectors(), explore=False)


def test_a_module_is_checked_as_a_copy_in_float64():
    module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.ReLU())
    check_gradients(module, torch.tensor(POINT, dtype=torch.float32))
    assert module[0].weight.dtype == torch.float32 and module[1].num_batches_tracked == 0


def test_a_function_that_computes_in_float32_or_in_numpy():
    check_gradients(lambda x: function_of()(x.float()), POINT)
    with pytest.raises(AssertionError, match="order 1"):
        check_gradients(lambda x: function_of(backward=lambda c, g: 2.2 * g * c.saved_tensors[0])(x.float()), POINT)
    check_gradients(function_of(backward=lambda c, g: torch.tensor(2 * g.numpy() * c.saved_tensors[0].numpy())), POINT)

"""MXNet's helpers for tests. ``gradloom.testing`` has stricter checks of gradients."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

import gradloom as mx
from gradloom.engine.errors import Unsupported
from gradloom.util import setenv, use_np  # noqa: F401

from .testing.comparisons import *  # noqa: F403
from .testing.comparisons import compare_ndarray_tuple
from .testing.sparse import *  # noqa: F403
from .testing.sparse import rand_sparse_ndarray
from .testing.symbols import *  # noqa: F403

Shape = tuple[int, ...]
Generator = Callable[[int], Any]  # gives a NumPy array of so many samples


def default_context() -> mx.Context:
    """The current context."""
    return mx.current_context()


def set_default_context(ctx: mx.Context) -> None:
    """Replace this thread's current context, until the end of any ``with`` around the call."""
    mx.current_context().__exit__()
    ctx.__enter__()


def default_dtype() -> type:
    """float32."""
    return np.float32


def list_gpus() -> range:
    """The GPUs' ids."""
    return range(mx.context.num_gpus())


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> Shape:
    """A shape with sizes up to ``dim``. Like the other random helpers, it follows ``numpy.random.seed``."""
    return tuple(np.random.randint(not allow_zero_size, dim + 1, num_dim).tolist())


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> Shape:
    """A shape with a limit for each size."""
    return rand_shape_nd(1, dim0, allow_zero_size) + rand_shape_nd(1, dim1, allow_zero_size)


def rand_shape_3d(dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False) -> Shape:
    """A shape with a limit for each size."""
    return rand_shape_2d(dim0, dim1, allow_zero_size) + rand_shape_nd(1, dim2, allow_zero_size)


def rand_coord_2d(x_low: int, x_high: int, y_low: int, y_high: int) -> tuple[int, int]:
    """A point below the upper limits."""
    return np.random.randint(x_low, x_high), np.random.randint(y_low, y_high)


def random_arrays(*shapes: Shape) -> Any:
    """A float32 NumPy array of normal numbers, or a list of them for several shapes."""
    arrays = [np.asarray(np.random.standard_normal(shape), np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def random_uniform_arrays(*shapes: Shape, low: float = 0, high: float = 1, dtype: Any = np.float32) -> list[Any]:
    """A list of NumPy arrays of uniform numbers."""
    return [np.asarray(np.random.uniform(low, high, shape), dtype) for shape in shapes]


def random_sample(population: Sequence[Any], k: int) -> list[Any]:
    """Some of the items, in a random order."""
    return [population[i] for i in np.random.choice(len(population), k, replace=False)]


def rand_ndarray(
    shape: Shape,
    stype: str = "default",
    density: float | None = None,
    dtype: Any = None,
    modifier_func: Any = None,
    shuffle_csr_indices: bool = False,
    distribution: str | None = None,
    ctx: mx.Context | None = None,
) -> Any:
    """An array of normal numbers, or with a sparse ``stype`` the array of ``rand_sparse_ndarray``."""
    if stype == "default":
        return mx.nd.array(random_arrays(shape).astype(dtype or np.float32), ctx, dtype)
    options = {"modifier_func": modifier_func, "shuffle_csr_indices": shuffle_csr_indices, "ctx": ctx}
    return rand_sparse_ndarray(shape, stype, density, dtype, distribution, **options)[0]


def create_vector(size: int, dtype: Any = np.int64) -> Any:
    """An array that counts from 0."""
    return mx.nd.arange(size, dtype=dtype)


def create_2d_tensor(rows: int, columns: int, dtype: Any = np.int64) -> Any:
    """An array whose rows hold their own numbers."""
    return create_vector(rows, dtype).reshape(rows, 1).broadcast_to((rows, columns))


def np_reduce(dat: Any, axis: Any, keepdims: bool, numpy_reduce_func: Callable[..., Any]) -> Any:
    """Reduce a NumPy array over some axes or all, with a function that takes one at a time."""
    axes = range(dat.ndim) if axis is None else sorted(int(each) % dat.ndim for each in np.atleast_1d(axis))
    reduced = functools.reduce(lambda values, each: numpy_reduce_func(values, axis=each), reversed(axes), dat)
    return np.expand_dims(reduced, tuple(axes)) if keepdims else reduced


def collapse_sum_like(a: Any, shape: Shape) -> Any:
    """Sum a NumPy array down to a shape that broadcasts to it."""
    padded = (1,) * (a.ndim - len(shape)) + tuple(shape)
    return a.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)


def same_array(array1: Any, array2: Any) -> bool:
    """Whether two NDArrays show the same memory, as found by changing the first and putting it back."""
    original = array1.copy()
    try:
        for value in (0, 1):
            array1[...] = value
            if not np.array_equal(array1.asnumpy(), array2.asnumpy()):
                return False
        return True
    finally:
        array1[...] = original


def assert_exception(f: Callable[..., Any], exception_type: Any, *args: Any, **kwargs: Any) -> None:
    """Raise ``AssertionError`` unless a call raises an exception of a type."""
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{exception_type} was not raised")


def retry(n: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator for a test that may fail its assertions by chance, which gets ``n`` tries."""

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def retried(*args: Any, **kwargs: Any) -> Any:
            for _ in range(n - 1):
                with contextlib.suppress(AssertionError):
                    return test(*args, **kwargs)
            return test(*args, **kwargs)

        return retried

    return decorate


@contextlib.contextmanager
def environment(*args: Any) -> Iterator[None]:
    """A scope with other environment variables, given as a dict or as a name and a value. ``None`` unsets one."""
    changes = {args[0]: args[1]} if len(args) == 2 else args[0]
    earlier = {name: os.environ.get(name) for name in changes}
    try:
        for name, value in changes.items():
            setenv(name, value)
        yield
    finally:
        for name, value in earlier.items():
            setenv(name, value)


@contextlib.contextmanager
def discard_stderr() -> Iterator[None]:
    """A scope in which ``sys.stderr`` leads nowhere."""
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere):
        yield


def compare_optimizer(
    opt1: Any,
    opt2: Any,
    shape: Any,
    dtype: Any,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
    ntensors: int = 1,
) -> None:
    """Two optimizers take one step from the same weights, and must agree. ``shape`` is a list for several weights."""
    shapes = shape if isinstance(shape, list) else [shape] * ntensors
    for index, size in enumerate(shapes):
        start: list[Any] = [mx.nd.random.uniform(shape=size, dtype=dtype).tostype(w_stype)]
        start.append(rand_ndarray(size, g_stype, dtype=dtype))
        results = []
        for optimizer in (opt1, opt2):
            weight, gradient = (x.copy() for x in start)
            state = optimizer.create_state_multi_precision(index, weight)
            optimizer.update_multi_precision(index, weight, gradient, state)
            results.append((weight, state if compare_states else None))
        compare_ndarray_tuple(results[0], results[1], rtol, atol)


def gen_buckets_probs_with_ppf(ppf: Callable[[float], float], nbuckets: int) -> tuple[list[Any], list[float]]:
    """Equally likely intervals, and their probabilities, from a distribution's quantile function."""
    return [(ppf(i / nbuckets), ppf((i + 1) / nbuckets)) for i in range(nbuckets)], [1 / nbuckets] * nbuckets


def mean_check(generator: Generator, mu: float, sigma: float, nsamples: int = 1000000) -> bool:
    """Whether a sample's mean is within three standard errors of ``mu``."""
    return bool(abs(np.mean(generator(nsamples), dtype=float) - mu) < 3 * sigma / nsamples**0.5)


def var_check(generator: Generator, sigma: float, nsamples: int = 1000000) -> bool:
    """Whether a normal sample's variance is within three standard errors of ``sigma ** 2``."""
    return bool(abs(np.var(generator(nsamples), ddof=1, dtype=float) / sigma**2 - 1) < 3 * (2 / (nsamples - 1)) ** 0.5)


def chi_square_check(generator: Generator, buckets: Any, probs: Any, nsamples: int = 1000000) -> tuple[float, Any, Any]:
    """The p-value of a sample's counts in intervals or at values, the counts, and the expected ones. Needs SciPy."""
    from scipy.stats import chi2

    samples = np.asarray(generator(nsamples), float)
    counts = np.array([np.sum((b[0] <= samples) & (samples < b[1]) if np.ndim(b) else samples == b) for b in buckets])
    expected = nsamples * np.asarray(probs)
    return float(chi2.sf(np.sum((counts - expected) ** 2 / expected), len(counts) - 1)), counts, expected


def verify_generator(
    generator: Generator,
    buckets: Any,
    probs: Any,
    nsamples: int = 1000000,
    nrepeat: int = 5,
    success_rate: float = 0.2,
    alpha: float = 0.05,
) -> list[float]:
    """Raise ``AssertionError`` unless a share of repeated ``chi_square_check``s pass. Gives their p-values."""
    values = [chi_square_check(generator, buckets, probs, nsamples)[0] for _ in range(nrepeat)]
    if sum(p > alpha for p in values) < success_rate * nrepeat:
        raise AssertionError(f"the samples do not follow the distribution: the p-values are {values}")
    return values


def download(*args: Any, **kwargs: Any) -> NoReturn:
    """It raises, but can be imported, so that the rest of a file of tests can run."""
    raise Unsupported("gradloom downloads nothing", "test_utils")


get_mnist = get_mnist_ubyte = get_cifar10 = download

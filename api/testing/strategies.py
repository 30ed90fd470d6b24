"""Hypothesis strategies for shapes, arrays and calls, and the search for a small failure."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradloom.ops.core import Call, Draw, Op
from gradloom.ops.core.sampling import Sampler

try:
    import hypothesis
    from hypothesis import strategies as st
except ModuleNotFoundError as error:
    message = "generating inputs needs Hypothesis: pip install 'gradloom[testing]'"
    raise ModuleNotFoundError(message, name=error.name) from None

# One for all the arrays of an example, so that they still differ once the seed has shrunk to 0.
_GENERATOR = st.shared(st.integers(0, 1 << 16).map(np.random.default_rng))


def shapes(min_dims: int = 1, max_dims: int = 3, min_side: int = 1, max_side: int = 4) -> st.SearchStrategy[Any]:
    """Shapes, as tuples."""
    return st.lists(st.integers(min_side, max_side), min_size=min_dims, max_size=max_dims).map(tuple)


_COMMON_SHAPE = st.shared(shapes())


@st.composite
def arrays(draw: Any, shape: Any = None, low: float = -3, high: float = 3, dtype: Any = "float64") -> Any:
    """NumPy arrays with values in a range. They are uniform, so they miss the ties and kinks that round numbers hit.

    ``shape`` is a shape or a strategy. Without one, the arrays of an example all have the same.
    """
    shape = _COMMON_SHAPE if shape is None else shape
    shape, rng = draw(shape) if isinstance(shape, st.SearchStrategy) else shape, draw(_GENERATOR)
    choices = Draw(lambda low, high: int(rng.integers(low, high + 1)), np.dtype(dtype), "gradients")
    return choices.array(shape, low, high)


@st.composite
def broadcastable(draw: Any, count: int = 2, low: float = -3, high: float = 3, dtype: Any = "float64") -> Any:
    """Tuples of arrays that broadcast together."""
    shape = draw(shapes())
    tails = [shape[draw(st.integers(0, len(shape) - 1)) :] for _ in range(count)]
    return tuple(draw(arrays(st.tuples(*(st.sampled_from([n, 1]) for n in tail)), low, high, dtype)) for tail in tails)


@st.composite
def calls_of(draw: Any, op: Op | Sampler, dtype: Any = "float32", purpose: str = "values") -> Call:
    """Valid calls, from an operator's declaration or a function such as its ``sample``. ``Draw`` has the purposes."""
    sample = inspect.unwrap(op)
    sample = sample.declared["sample"] if isinstance(sample, Op) else sample
    return sample(Draw(lambda low, high: draw(st.integers(low, high)), np.dtype(dtype), purpose))


def search(check: Callable[[st.DataObject], None], examples: int, seed: int) -> None:
    """Run a check on examples that depend on the seed alone, and raise its failure on the smallest that it finds."""

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,  # the first call compiles
        database=None,
        derandomize=False,
        report_multiple_bugs=False,
        print_blob=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    )
    @hypothesis.given(st.data())
    def example(data: st.DataObject) -> None:
        check(data)

    example()


def for_inputs(check: Callable[..., None], inputs: Sequence[Any], examples: int, seed: int) -> None:
    """``search`` with a value in place of each strategy among the inputs. A drawn tuple gives several."""

    def drawn(data: st.DataObject, given: Any) -> Sequence[Any]:
        if not isinstance(given, st.SearchStrategy):
            return [given]
        value = data.draw(given)
        return value if type(value) is tuple else [value]

    search(lambda data: check(*(value for given in inputs for value in drawn(data, given))), examples, seed)

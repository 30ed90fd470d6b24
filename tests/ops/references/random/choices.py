import numpy as np
from scipy import stats

from tests.helpers import assert_close
from tests.ops.references import judge

from .distributions import assert_follows


@judge
def random_randint(found, low, high, shape, dtype):
    assert found.shape == shape and found.dtype == dtype and np.all((low <= found) & (found < high))
    assert_follows(found, stats.randint(low, high))


@judge
def sample_multinomial(found, data, shape, get_prob, dtype):
    if not data.shape[-1]:
        raise ValueError("nothing to choose from")
    chosen, sizes = found[0] if get_prob else found, () if shape is None else tuple(np.ravel(shape))
    assert chosen.shape == (data.shape[:-1] + sizes or (1,)) and chosen.dtype == dtype
    weights = data.reshape(-1, data.shape[-1])
    positions = chosen.astype(int).reshape(len(weights), int(np.prod(sizes)))
    for row, drawn in zip(weights, positions, strict=True):
        assert_follows(drawn, stats.rv_discrete(values=(range(len(row)), row / row.sum())))
    if get_prob:
        assert_close(found[1], np.log(np.take_along_axis(weights, positions, 1)).reshape(chosen.shape))


@judge
def shuffle(found, data):
    assert found.shape == data.shape and sorted(found.tolist()) == sorted(data.tolist())

import numpy as np
import pytest

from gradloom import nd
from gradloom.graph import CachedFunction


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("rows", "columns", "depth"), [(2, 48, 1), (7, 49, 385), (8, 1001, 770), (17, 203, 31), (64, 300, 9)]
)
def test_few_rows_times_a_transposed_matrix(rows, columns, depth, dtype):
    rng = np.random.default_rng(0)
    x, w, b = (rng.integers(-1, 2, shape).astype(dtype) for shape in ((2, rows, depth), (2, columns, depth), columns))
    data, weight, bias = (nd.array(each, dtype=dtype) for each in (x, w, b))
    np.testing.assert_array_equal(nd.batch_dot(data, weight, transpose_b=True).asnumpy(), x @ w.swapaxes(1, 2))
    (fused,) = CachedFunction(lambda *arrays: [nd.relu(nd.FullyConnected(*arrays))])(data[0], weight[0], bias)
    np.testing.assert_array_equal(fused.asnumpy(), np.maximum(x[0] @ w[0].T + b, 0))

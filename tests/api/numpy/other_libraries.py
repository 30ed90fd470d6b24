"""Other libraries' functions on our arrays: their values and gradients against what they give for NumPy's.

SciPy reads ``SCIPY_ARRAY_API`` when it is imported, so ``test_other_libraries.py`` runs this in a process of its own.
"""

import einops
import numpy as np
import pytest
import sklearn
from scipy import cluster, fft, integrate, signal, special, stats
from scipy.spatial.transform import Rotation
from sklearn import decomposition, discriminant_analysis, linear_model, metrics, preprocessing

import gradloom as mx
import gradloom.numpy as xp

sklearn.set_config(array_api_dispatch=True)
RNG = np.random.default_rng(0)
DATA, LABELS = RNG.uniform(0.5, 2, (12, 4)), np.arange(12) % 2

PROGRAMS = {
    "logsumexp": lambda x: special.logsumexp(x, axis=1),
    "softmax": lambda x: special.softmax(x, axis=0),
    "log_softmax": lambda x: special.log_softmax(x, axis=1),
    "erf and gammaln": lambda x: special.erf(x) * special.gammaln(x) + special.expit(x),
    "xlogy": lambda x: special.xlogy(x, x + 1),
    "fft": lambda x: abs(fft.rfft(x, axis=0)),
    "fft2": lambda x: fft.ifft2(fft.fft2(x) ** 2).real,
    "zscore": lambda x: stats.zscore(x),
    "skew and kurtosis": lambda x: stats.skew(x) + stats.kurtosis(x),
    "gmean": lambda x: stats.gmean(x) + stats.hmean(x),
    "entropy": lambda x: stats.entropy(x, axis=1),
    "variation": lambda x: stats.variation(x) + stats.sem(x),
    "trapezoid": lambda x: integrate.trapezoid(x, axis=0) + integrate.cumulative_trapezoid(x, axis=0)[3],
    "whiten": lambda x: cluster.vq.whiten(x),
    "fftconvolve": lambda x: signal.fftconvolve(x[:, 0], x[:5, 1]),
    "rotation": lambda x: Rotation.from_quat(x).apply(x[:, :3]),
    "PCA": lambda x: decomposition.PCA(2, svd_solver="full").fit_transform(x),
    "Ridge": lambda x: linear_model.Ridge(solver="svd").fit(x[:, :3], x[:, 3]).predict(x[:, :3]),
    "LDA": lambda x: discriminant_analysis.LinearDiscriminantAnalysis().fit(x, LABELS).decision_function(x),
    "scalers": lambda x: preprocessing.MinMaxScaler().fit_transform(x) + preprocessing.normalize(x),
    "kernels": lambda x: metrics.pairwise.rbf_kernel(x[:5], x[5:]) + metrics.pairwise.cosine_similarity(x[:5], x[5:]),
    "errors": lambda x: metrics.mean_squared_error(x[:6], x[6:], multioutput="raw_values"),
    "rearrange": lambda x: einops.rearrange(x, "(a b) c -> b (c a)", a=3),
    "reduce": lambda x: einops.reduce(x, "(a b) c -> c a", "max", a=3) * einops.reduce(x, "a b -> b 1", "mean"),
    "repeat and pack": lambda x: einops.pack([einops.repeat(x, "a b -> a b 2"), x], "a *")[0],
    "einsum": lambda x: einops.einsum(x, x, "row i, row j -> i j"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    program, direction = PROGRAMS[name], RNG.normal(size=DATA.shape)
    found = program(xp.asarray(DATA))
    assert isinstance(found, xp.ndarray)
    np.testing.assert_allclose(found.asnumpy(), program(DATA), rtol=1e-9, atol=1e-12)
    weights = RNG.normal(size=found.shape)
    slope = np.sum((program(DATA + 1e-6 * direction) - program(DATA - 1e-6 * direction)) * weights) / 2e-6
    assert np.vdot(mx.grad(lambda x: xp.sum(program(x) * weights))(DATA), direction) == pytest.approx(slope, rel=1e-5)


def test_a_nan_that_is_computed_and_then_overwritten_still_reaches_the_gradient():
    program = preprocessing.StandardScaler().fit_transform  # which divides by a count of 0 at its first batch
    np.testing.assert_allclose(program(xp.asarray(DATA)).asnumpy(), program(DATA))
    assert np.isnan(mx.grad(lambda x: program(x)[0, 0])(DATA)).all()


def test_a_function_that_converts_to_numpy_raises():
    with pytest.raises(TypeError, match="no gradient"):
        mx.grad(integrate.simpson)(DATA[0])

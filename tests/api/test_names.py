import inspect
import operator
import pydoc
import runpy
from pathlib import Path

import pytest

from gradloom import MXNetError, nd

MXNET_NAMES = """
    Activation BatchNorm BilinearSampler BlockGrad CTCLoss Cast Concat Convolution Crop Custom Deconvolution Dropout
    ElementWiseSum Embedding Flatten FullyConnected GridGenerator GroupNorm InstanceNorm L2Normalization LRN
    LayerNorm LeakyReLU LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput MakeLoss Pad Pooling RNN
    ROIPooling Reshape SVMOutput SequenceLast SequenceMask SequenceReverse SliceChannel SoftmaxActivation
    SoftmaxOutput SpatialTransformer SwapAxis UpSampling abs adam_update add add_n arange arccos arccosh arcsin
    arcsinh arctan arctanh argmax argmax_channel argmin argsort array batch_dot batch_take broadcast_add
    broadcast_axes broadcast_axis broadcast_div broadcast_equal broadcast_greater broadcast_greater_equal
    broadcast_hypot broadcast_lesser broadcast_lesser_equal broadcast_like broadcast_logical_and
    broadcast_logical_or broadcast_logical_xor broadcast_maximum broadcast_minimum broadcast_minus broadcast_mod
    broadcast_mul broadcast_not_equal broadcast_plus broadcast_power broadcast_sub broadcast_to cast cbrt ceil
    choose_element_0index clip col2im concat concatenate cos cosh crop ctc_loss cumsum degrees depth_to_space diag
    divide dot elemwise_add elemwise_div elemwise_mul elemwise_sub empty equal erf erfinv exp expand_dims expm1 eye
    fill_element_0index fix flatten flip floor from_dlpack from_numpy ftrl_update full gamma gammaln gather_nd
    greater greater_equal hard_sigmoid histogram identity im2col khatri_rao lesser lesser_equal linspace load
    load_frombuffer log log10 log1p log2 log_softmax logical_and logical_not logical_or logical_xor make_loss max
    max_axis maximum mean min min_axis minimum modulo moments moveaxis multiply nag_mom_update nanprod nansum
    negative norm normal not_equal one_hot ones ones_like pad pick power prod radians random_exponential
    random_gamma random_generalized_negative_binomial random_negative_binomial random_normal random_poisson
    random_randint random_uniform ravel_multi_index rcbrt reciprocal relu repeat reshape reshape_like reverse rint
    rmsprop_update round rsqrt sample_exponential sample_gamma sample_generalized_negative_binomial
    sample_multinomial sample_negative_binomial sample_normal sample_poisson sample_uniform save scatter_nd
    sgd_mom_update sgd_update shape_array shuffle sigmoid sign signsgd_update signum_update sin sinh size_array
    slice slice_axis slice_like smooth_l1 softmax softmax_cross_entropy softmin softsign sort space_to_depth split
    split_v2 sqrt square squeeze stack stop_gradient subtract sum sum_axis swapaxes take tan tanh tile
    to_dlpack_for_read to_dlpack_for_write topk transpose true_divide trunc uniform unravel_index waitall where
    zeros zeros_like random.exponential random.exponential_like random.gamma random.gamma_like
    random.generalized_negative_binomial random.generalized_negative_binomial_like random.multinomial
    random.negative_binomial random.negative_binomial_like random.normal random.normal_like random.poisson
    random.poisson_like random.randint random.randn random.shuffle random.uniform random.uniform_like linalg.det
    linalg.extractdiag linalg.extracttrian linalg.gelqf linalg.gemm linalg.gemm2 linalg.inverse linalg.makediag
    linalg.maketrian linalg.potrf linalg.potri linalg.slogdet linalg.sumlogdiag linalg.syevd linalg.syrk linalg.trmm
    linalg.trsm contrib.AdaptiveAvgPooling2D contrib.BilinearResize2D contrib.ROIAlign contrib.arange_like
    contrib.boolean_mask contrib.box_iou contrib.box_nms contrib.div_sqrt_dim contrib.index_copy contrib.isfinite
    contrib.isinf contrib.isnan image.to_tensor image.normalize
"""


def test_every_name_of_mxnet_is_a_documented_function():
    for name in MXNET_NAMES.split():
        function = operator.attrgetter(name)(nd)
        assert inspect.getdoc(function) and inspect.signature(function) is not None, name


def test_help_shows_signatures_and_descriptions():
    text = pydoc.plain(pydoc.render_doc(nd.linalg))
    assert "syrk(A, transpose=False, alpha=1.0, *, out=None, name=None)" in text and "The Cholesky factor" in text


def test_prefixes_become_submodules():
    assert nd.linalg_det.__wrapped__ is nd.linalg.det.__wrapped__ is nd.op.linalg_det.__wrapped__
    assert not any(hasattr(nd, name) for name in ("contrib_box_iou", "image_normalize", "_view"))
    assert not hasattr(nd.contrib, "no_such_operator")


@pytest.mark.parametrize(
    ("name", "what"),
    [("contrib.dgl_subgraph", "operators for graph"), ("contrib.quantize_v2", "quantization")],
)
def test_what_is_absent_says_so(name, what):
    with pytest.raises(MXNetError, match=f"gradloom has no {what}") as caught:
        operator.attrgetter(name)(nd)
    assert isinstance(caught.value, AttributeError)


def test_the_operator_reference_is_current():
    generator = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "make_operators.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "run make generated"


def test_the_stubs_are_current():
    stubs = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "make_stubs.py"))["stubs"]()
    assert [path.name for path, text in stubs.items() if path.read_text() != text] == [], "run make generated"

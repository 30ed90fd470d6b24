"""Wherever a generated call does not give the same result in MXNet, and why.

gradloom's side of each is checked against NumPy and finite differences by the suite over the registry.
"""

import numpy as np

ALL = ""


def _has_nan(data):
    return np.isnan(data).any()


def _may_leave_the_input(kernel, stride, pad, pooling_convention):
    return pooling_convention == "full" and (np.add(stride or 1, pad or 0) > (kernel or 1)).any()


def _has_a_lone_line(data, target_shape):
    return 1 in (target_shape if data.ndim == 2 or any(target_shape or ()) else data.shape[2:])


def _has_repeats(indices):
    return len(np.unique(indices.reshape(len(indices), -1), axis=1).T) < indices[0].size


# Operators, the parts of the outcome that differ, a test of the arguments, mode or result, and what MXNet does.
RESULTS = [
    # MXNet is wrong.
    ("argsort|sort|topk", ALL, _has_nan, "misplaces NaN, which is the largest in PyTorch"),
    ("BatchNorm", "state gamma", lambda fix_gamma: fix_gamma, "overwrites gamma"),
    ("(Batch|Group|Layer)Norm", "gradient", lambda output_mean_var: output_mean_var, "drops that of the statistics"),
    ("contrib_box_iou", "gradient", lambda: True, "gives 0"),
    ("contrib_box_nms", "gradient", lambda in_format, out_format: in_format != out_format, "ignores the conversion"),
    ("contrib_index_copy", "gradient", lambda index_vector: _has_repeats(index_vector[None]), "credits lost rows"),
    ("contrib_MultiBoxDetection", ALL, lambda background_id: background_id, "takes class 0 as the background"),
    ("contrib_MultiBoxDetection", ALL, lambda nms_topk: nms_topk > 0, "leaves rows after the best unsorted"),
    ("contrib_MultiBoxTarget", "gradient of anchor", lambda: True, "gives stray memory"),
    ("contrib_MultiBoxTarget", "output 2", lambda minimum_negative_samples: minimum_negative_samples, "ignores that"),
    ("contrib_ROIAlign", ALL, lambda rois: (rois[:, 0] < 0).any(), "leaves the output of a skipped region unset"),
    ("CTCLoss", "output|gradient", lambda result: np.isinf(result).any(), "gives 0 for labels that cannot fit"),
    ("Deconvolution", ALL, lambda target_shape, pad: target_shape and any(pad or ()), "does not ignore pad"),
    ("Dropout", ALL, lambda p: p == 1, "gives NaN, where PyTorch gives 0"),
    ("gather_nd|scatter_nd", ALL, lambda indices: (indices < 0).any(), "writes out of bounds"),
    ("GridGenerator|SpatialTransformer", ALL, _has_a_lone_line, "divides by 0"),
    ("LeakyReLU", ALL, lambda act_type: act_type == "rrelu", "draws slopes outside training and returns stray memory"),
    ("LeakyReLU", "gradient", lambda act_type: act_type == "selu", "has the wrong slope below 0"),
    ("Pooling", ALL, _may_leave_the_input, "gives NaN or the lowest float for an empty window"),
    ("Pooling", "gradient", lambda pool_type, training: pool_type == "max" and not training, "gives 0"),
    ("RNN", ALL, lambda use_sequence_length: use_sequence_length, "ignores the lengths on the CPU"),
    (
        "RNN",
        ALL,
        lambda lstm_state_clip_min, lstm_state_clip_max: lstm_state_clip_min or lstm_state_clip_max,
        "ignores the clipping on the CPU",
    ),
    ("SequenceLast", "gradient", lambda use_sequence_length: not use_sequence_length, "reads stray lengths"),
    ("sign", "output", _has_nan, "turns NaN into 0"),
    ("softmax", ALL, lambda data, length, axis: np.any(length) and length.max() > data.shape[axis], "reads on"),
    ("SoftmaxActivation", "gradient", lambda data, mode: mode == "instance" and data.ndim > 2, "mistakes the axis"),
    (
        "SoftmaxOutput",
        "gradient",
        lambda data, label, out_grad: out_grad and label.shape == data.shape,
        "ignores out_grad",
    ),
    ("softsign", "output", lambda data: np.isinf(data).any(), "gives NaN and not the limit"),
    ("unravel_index", ALL, lambda data: data.ndim > 1, "writes out of bounds"),
    # By design.
    ("BatchNorm", "state moving", lambda: True, "moves its statistics in backward"),
    ("histogram", "output 0", lambda range: range is None, "gives counts in the data's dtype, and else in int64"),
    ("scatter_nd", ALL, _has_repeats, "keeps one of the values for a repeated index, and does not add them"),
    ("split_v2", ALL, lambda ary, squeeze_axis: squeeze_axis and ary.ndim == 1, "gives shape (), and elsewhere (1,)"),
]

# Operators, a pattern of MXNet's error, and what only gradloom takes.
REFUSALS = [
    (".*", "must have NDArray type", "a number as an operand"),
    (".*", r"index = -\d+ must be in range", "negative axes everywhere"),
    ("cast|random_randint", "Invalid Input: '(int16|uint16|uint32|uint64)'", "all of NumPy's integers"),
    ("broadcast_like", "cannot be broadcasted", "new leading axes"),
    ("clip", "Required parameter", "one bound alone"),
    ("col2im|im2col", "must be in range|do not match total", "one or three spatial axes"),
    ("contrib_BilinearResize2D", "died", "mode 'like'"),
    ("contrib_boolean_mask|SequenceReverse", "axis == 0", "other axes than the first"),
    ("contrib_ROIAlign", "died", "regions of negative size"),
    ("contrib_index_copy", r"at\(0\)\[i\] >=", "more new rows than old ones"),
    (
        "Convolution|Deconvolution|Pooling",
        "'NWC'|could not (create|execute)|Dilate is not",
        "all layouts and dilations",
    ),
    ("CTCLoss", "cannot exceed the maximum sequence", "more room for labels than steps"),
    ("Deconvolution", "samller than stride|died", "any target shape"),
    ("diag|slice.*|contrib_boolean_mask", "does not exist|delay_alloc|Invalid begin|is unknown", "empty results"),
    ("dot", "Cannot transpose vectors", "transposed vectors"),
    ("LRN|SoftmaxActivation|ravel_multi_index", "dimension", "any number of axes"),
    ("moments", "Empty axes", "no axes for all"),
    ("norm", "data type do not match", "out_dtype"),
    ("Pooling", "'same' supports|must be in range", "the convention 'same' with every type and number of axes"),
    ("RNN", "LSTM with projection", "training with a projection"),
    ("SequenceLast", "died", "a gradient without lengths"),
    ("softmax", "must be in range", "lengths along any axis"),
    ("SoftmaxOutput", "Shape inconsistent", "a label for each sample of many axes"),
]

# Operators that MXNet lacks.
EXTRA = {"matmul"}

OTHER_SIGNATURES = {
    "BatchNorm_v1": "another name for BatchNorm",
    "Pooling_v1": "another name for Pooling",
    "from_numpy": "there is one class of arrays, so no array_cls",
}

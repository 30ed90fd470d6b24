"""The operators of ``nd`` that ``npx`` has under other names."""

EXTENSIONS = {
    **{
        name: name
        for name in [
            "batch_dot",
            "cast",
            "erf",
            "erfinv",
            "gamma",
            "gammaln",
            "gather_nd",
            "log_softmax",
            "one_hot",
            "pick",
        ]
    },
    **{
        name: name
        for name in ["relu", "reshape_like", "shape_array", "sigmoid", "slice", "smooth_l1", "softmax", "topk"]
    },
    "activation": "Activation",
    "arange_like": "contrib_arange_like",
    "batch_flatten": "flatten",
    "batch_norm": "BatchNorm",
    "convolution": "Convolution",
    "deconvolution": "Deconvolution",
    "dropout": "Dropout",
    "embedding": "Embedding",
    "fully_connected": "FullyConnected",
    "group_norm": "GroupNorm",
    "instance_norm": "InstanceNorm",
    "layer_norm": "LayerNorm",
    "leaky_relu": "LeakyReLU",
    "multibox_detection": "contrib_MultiBoxDetection",
    "multibox_prior": "contrib_MultiBoxPrior",
    "multibox_target": "contrib_MultiBoxTarget",
    "pooling": "Pooling",
    "rnn": "RNN",
    "roi_pooling": "ROIPooling",
    "sequence_mask": "SequenceMask",
}

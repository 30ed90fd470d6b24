import numpy as np


def moments(data, axes):
    count = max(np.prod([data.shape[axis] for axis in axes]), 1)
    mean = data.sum(axes, keepdims=True) / count
    return mean, np.square(data - mean).sum(axes, keepdims=True) / count


def along(vector, axis, ndim):
    return vector.astype("float64").reshape([len(vector) if i == axis % ndim else 1 for i in range(ndim)])


def BatchNorm(data, gamma, beta, mean, var, eps, momentum, fix_gamma, use_global, output_mean_var, axis, training):
    gamma, beta, mean, var = (along(x, axis, data.ndim) for x in (gamma, beta, mean, var))
    if training and not use_global:
        mean, var = moments(data, tuple(i for i in range(data.ndim) if i != axis % data.ndim))
    out = (data - mean) / np.sqrt(var + eps) * (1 if fix_gamma else gamma) + beta
    return [out, mean.ravel(), 1 / np.sqrt(var.ravel() + eps)] if output_mean_var else out


def LayerNorm(data, gamma, beta, axis, eps, output_mean_var):
    mean, var = moments(data, (axis,))
    out = (data - mean) / np.sqrt(var + eps) * along(gamma, axis, data.ndim) + along(beta, axis, data.ndim)
    return [out, mean, np.sqrt(var + eps)] if output_mean_var else out


def InstanceNorm(data, gamma, beta, eps):
    mean, var = moments(data, tuple(range(2, data.ndim)))
    return (data - mean) / np.sqrt(var + eps) * along(gamma, 1, data.ndim) + along(beta, 1, data.ndim)


def GroupNorm(data, gamma, beta, num_groups, eps, output_mean_var):
    groups = data.reshape(len(data), num_groups, np.prod(data.shape[1:]) // num_groups)
    mean, var = moments(groups, (2,))
    gamma, beta = (along(np.repeat(x, data.shape[1] // max(len(x), 1)), 1, data.ndim) for x in (gamma, beta))
    out = ((groups - mean) / np.sqrt(var + eps)).reshape(data.shape) * gamma + beta
    return [out, mean[..., 0], np.sqrt(var + eps)[..., 0]] if output_mean_var else out


def L2Normalization(data, eps, mode):
    axes = {"instance": range(1, data.ndim), "channel": [1], "spatial": range(2, data.ndim)}[mode]
    return data / np.sqrt(np.square(data).sum(tuple(axes), keepdims=True) + eps)


def LRN(data, alpha, beta, knorm, nsize):
    channels = np.arange(data.shape[1])
    energy = np.einsum("cd,nd...->nc...", abs(channels[:, None] - channels) <= nsize // 2, data**2)
    return data / (knorm + alpha / nsize * energy) ** beta

import numpy as np


def clip(values, bound):
    return values if bound < 0 else np.clip(values, -bound, bound)


def sgd_update(weight, grad, lr, wd=0, rescale_grad=1, clip_gradient=-1):
    return (1 - lr * wd) * weight - lr * clip(rescale_grad * grad, clip_gradient)


def sgd_mom_update(weight, grad, mom, lr, momentum=0, **options):
    return sgd_update(weight, grad, lr, **options) + momentum * mom.astype(float)


def nag_mom_update(weight, grad, mom, lr, momentum=0, **options):
    velocity = sgd_mom_update(weight, grad, mom, lr, momentum, **options) - weight
    return weight - momentum * mom.astype(float) + (1 + momentum) * velocity


def adam_update(
    weight, grad, mean, var, lr, beta1=0.9, beta2=0.999, epsilon=1e-8, wd=0, rescale_grad=1, clip_gradient=-1
):
    g = clip(rescale_grad * grad + wd * weight, clip_gradient)
    mean, var = beta1 * mean.astype(float) + (1 - beta1) * g, beta2 * var.astype(float) + (1 - beta2) * g**2
    return weight - lr * mean / (np.sqrt(var) + epsilon)


def rmsprop_update(
    weight, grad, n, lr, gamma1=0.95, epsilon=1e-8, wd=0, rescale_grad=1, clip_gradient=-1, clip_weights=-1
):
    g = clip(rescale_grad * grad + wd * weight, clip_gradient)
    return clip(weight - lr * g / np.sqrt(gamma1 * n.astype(float) + (1 - gamma1) * g**2 + epsilon), clip_weights)


def ftrl_update(weight, grad, z, n, lr, lamda1=0.01, beta=1, wd=0, rescale_grad=1, clip_gradient=-1):
    g = clip(rescale_grad * grad, clip_gradient)
    before, after = np.sqrt(n.astype(float)), np.sqrt(n + g**2)
    z = z + g - (after - before) / lr * weight
    return -np.sign(z) * np.maximum(abs(z) - lamda1, 0) / ((beta + after) / lr + wd)


def signsgd_update(weight, grad, lr, wd=0, rescale_grad=1, clip_gradient=-1):
    return (1 - lr * wd) * weight - lr * np.sign(clip(rescale_grad * grad, clip_gradient))


def signum_update(weight, grad, mom, lr, momentum=0, wd=0, rescale_grad=1, clip_gradient=-1, wd_lh=0):
    g = clip(rescale_grad * grad, clip_gradient) + wd * weight
    return (1 - lr * wd_lh) * weight + lr * np.sign(momentum * mom.astype(float) - (1 - momentum) * g)


def rmspropalex_update(
    weight, grad, n, mean, delta, lr, gamma1=0.95, gamma2=0.9, epsilon=1e-8, wd=0, rescale_grad=1, **limits
):
    g = clip(rescale_grad * grad + wd * weight, limits.get("clip_gradient", -1))
    n, mean = gamma1 * n.astype(float) + (1 - gamma1) * g**2, gamma1 * mean.astype(float) + (1 - gamma1) * g
    step = gamma2 * delta.astype(float) - lr * g / np.sqrt(n - mean**2 + epsilon)
    return clip(weight + step, limits.get("clip_weights", -1))


def ftml_update(weight, grad, d, v, z, lr, t, beta1=0.6, beta2=0.999, wd=0, rescale_grad=1, clip_grad=-1):
    g = clip(rescale_grad * grad + wd * weight, clip_grad)
    v = beta2 * v.astype(float) + (1 - beta2) * g**2
    divisor = (1 - beta1**t) / lr * (np.sqrt(v / (1 - beta2**t)) + 1e-8)
    return ((divisor - beta1 * d.astype(float)) * weight - beta1 * z.astype(float) - (1 - beta1) * g) / divisor


def sparse_adagrad_update(weight, grad, history, lr, epsilon=1e-7, wd=0, rescale_grad=1, clip_gradient=-1):
    g = clip(rescale_grad * grad, clip_gradient)
    return (1 - lr * wd) * weight - lr * g / np.sqrt(history + g**2 + epsilon)


def contrib_group_adagrad_update(weight, grad, history, lr, rescale_grad, clip_gradient):
    g = clip(rescale_grad * grad, clip_gradient)
    return weight - lr * g / np.sqrt(history + (g**2).mean(1, keepdims=True) + 1e-5)


def lamb_update_phase1(
    weight, grad, mean, var, t, wd, beta1=0.9, beta2=0.999, epsilon=1e-6, rescale_grad=1, clip_gradient=-1
):
    g = clip(rescale_grad * grad, clip_gradient)
    mean, var = beta1 * mean.astype(float) + (1 - beta1) * g, beta2 * var.astype(float) + (1 - beta2) * g**2
    return mean / (1 - beta1**t) / (np.sqrt(var / (1 - beta2**t)) + epsilon) + wd * weight


def lamb_update_phase2(weight, g, r1, r2, lr, lower_bound=0, upper_bound=np.inf):
    return weight - lr * np.clip(r1[0], lower_bound, upper_bound) / r2[0] * g


def multi_lars(lrs, weights_sum_sq, grads_sum_sq, wds, eta, eps, rescale_grad):
    size = np.sqrt(weights_sum_sq)
    return lrs * eta * size / (rescale_grad * np.sqrt(grads_sum_sq) + wds * size + eps)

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

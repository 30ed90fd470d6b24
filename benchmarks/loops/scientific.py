"""Numerical kernels in the styles that people write for Numba: slices, loops over rows, and products.

``KERNELS`` gives each one's arguments at a size. A kernel returns one number, so that it has a gradient.
"""

import numpy as np
from numba import njit

KERNELS = {}


def kernel(make_arguments, size):
    """``size`` is that at which it is timed."""

    def declare(function):
        KERNELS[function.__name__] = njit(function), make_arguments, size
        return function

    return declare


def uniform(*shape):
    return np.random.default_rng(shape).uniform(0.1, 1, shape)


def dominant(n):
    return (uniform(n, n) + uniform(n, n).T) / n + 2 * np.eye(n)


@kernel(lambda n: (uniform(n), uniform(n), n // 4), 3000)
def diffusion_1d(a, b, steps):
    for _ in range(steps):
        b[1:-1] = (a[:-2] + a[1:-1] + a[2:]) / 3
        a[1:-1] = (b[:-2] + b[1:-1] + b[2:]) / 3
    return np.sum(a)


@kernel(lambda n: (uniform(n, n), uniform(n, n), n // 3), 150)
def diffusion_2d(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.2 * (b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])
    return np.sum(a)


@kernel(lambda n: (uniform(n, n, n), n), 25)
def diffusion_3d(a, steps):
    for _ in range(steps):
        middle = a[1:-1, 1:-1, 1:-1]
        a[1:-1, 1:-1, 1:-1] = middle + 0.1 * (
            (a[2:, 1:-1, 1:-1] - 2 * middle + a[:-2, 1:-1, 1:-1])
            + (a[1:-1, 2:, 1:-1] - 2 * middle + a[1:-1, :-2, 1:-1])
            + (a[1:-1, 1:-1, 2:] - 2 * middle + a[1:-1, 1:-1, :-2])
        )
    return np.sum(a * a)


@kernel(lambda n: (uniform(n, n), n // 10), 200)
def relaxation_in_place(a, steps):
    n = len(a)
    for _ in range(steps):
        for i in range(1, n - 1):
            a[i, 1:-1] += a[i - 1, 1:-1] + a[i + 1, 1:-1] + a[i, 2:]
            for j in range(1, n - 1):
                a[i, j] += a[i, j - 1]
                a[i, j] /= 5
    return np.sum(a)


@kernel(lambda n: (uniform(n, n), uniform(n, n), uniform(n, n), uniform(n // 4 + 1)), 200)
def maxwell(ex, ey, hz, source):
    for t in range(len(source)):
        ey[0, :] = source[t]
        ey[1:] -= 0.5 * (hz[1:] - hz[:-1])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return np.sum(hz**2)


@kernel(lambda n: (uniform(n, n), uniform(n, n), n), 64)
def advection(u, v, steps):
    for _ in range(steps):
        un, vn = u.copy(), v.copy()
        across, down = un[1:, 1:] * 0.1, vn[1:, 1:] * 0.1
        u[1:, 1:] = un[1:, 1:] - across * (un[1:, 1:] - un[1:, :-1]) - down * (un[1:, 1:] - un[:-1, 1:])
        v[1:, 1:] = vn[1:, 1:] - across * (vn[1:, 1:] - vn[1:, :-1]) - down * (vn[1:, 1:] - vn[:-1, 1:])
        u[0], v[:, 0] = 1, 0
    return np.sum(u * v)


@kernel(lambda n: (uniform(n, n, n), uniform(n - 4, n, n)), 80)
def limited_flux(field, weights):
    curve = 2 * field[1:-1] - field[2:] - field[:-2]
    step = curve[1:] - curve[:-1]
    flux = np.where(step * (field[2:-1] - field[1:-2]) > 0, 0, step)
    return np.sum((field[2:-2] - weights * (flux[1:] - flux[:-1])) ** 2)


@kernel(lambda n: (uniform(n, n), uniform(n, n)), 500)
def tridiagonal_sweeps(right, off):
    n = len(right)
    p, q = np.zeros((n, n)), np.zeros((n, n))
    for j in range(1, n):
        pivot = 3 + off[:, j] * p[:, j - 1]
        p[:, j] = -off[:, j] / pivot
        q[:, j] = (right[:, j] - off[:, j] * q[:, j - 1]) / pivot
    for j in range(n - 2, -1, -1):
        q[:, j] += p[:, j] * q[:, j + 1]
    return np.sum(q)


@kernel(lambda n: (dominant(n),), 200)
def cholesky_by_rows(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))
    return np.sum(a)


@kernel(lambda n: (dominant(n),), 150)
def lu_by_dots(a):
    n = len(a)
    for i in range(n):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j].copy()) / a[j, j]
        for j in range(i, n):
            a[i, j] -= a[i, :i] @ a[:i, j].copy()
    return np.sum(a)


@kernel(lambda n: (dominant(n),), 150)
def elimination(a):
    n = len(a)
    for k in range(n):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]
    return np.sum(a)


@kernel(lambda n: (dominant(n),), 100)
def orthogonalisation(a):
    q, r = np.zeros_like(a), np.zeros_like(a)
    for k in range(len(a)):
        r[k, k] = np.sqrt(np.sum(a[:, k] ** 2))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, len(a)):
            r[k, j] = np.sum(q[:, k] * a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return np.sum(q) + np.sum(r)


@kernel(lambda n: (dominant(n), uniform(n)), 2000)
def substitution(lower, b):
    x = np.empty(len(b))
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return np.sum(x)


@kernel(lambda n: (uniform(n) / n,), 1000)
def toeplitz_recursion(r):
    y, scale, last = np.empty_like(r), 1.0, -r[0]
    y[0] = last
    for k in range(1, len(r)):
        scale *= 1 - last * last
        last = -(r[k] + np.sum(np.flip(r[:k]) * y[:k])) / scale
        y[:k] += last * np.flip(y[:k])
        y[k] = last
    return np.sum(y)


@kernel(lambda n: (uniform(n, n), uniform(n, n)), 100)
def triangular_update(a, c):
    for i in range(len(a)):
        c[i, : i + 1] *= 1.2
        for k in range(len(a)):
            c[i, : i + 1] += 1.5 * a[i, k] * a[: i + 1, k]
    return np.sum(c)


@kernel(lambda n: (uniform(n, n),), 100)
def shortest_paths(lengths):
    for k in range(len(lengths)):
        for i in range(len(lengths)):
            lengths[i, :] = np.minimum(lengths[i, :], lengths[i, k] + lengths[k, :])
    return np.sum(lengths)


@kernel(lambda n: (uniform(n, n), uniform(n, n), uniform(n, n)), 500)
def chained_products(a, b, c):
    c[:] = 1.5 * a @ b @ c + 1.2 * c
    return np.sum(c)


@kernel(lambda n: (uniform(n, n), uniform(n)), 2000)
def normal_equations(a, x):
    return np.sum((a @ x) @ a)


@kernel(lambda n: (uniform(n, n), uniform(n), uniform(n)), 1000)
def rank_one_update(a, u, v):
    a += np.outer(u, v)
    u += 1.2 * v @ a
    return np.sum(1.5 * a @ u)


@kernel(lambda n: (uniform(n + 20, n),), 400)
def correlations(data):
    data -= data.sum(axis=0) / len(data)
    data /= np.sqrt((data**2).sum(axis=0))
    found = np.eye(data.shape[1])
    for i in range(len(found) - 1):
        found[i + 1 :, i] = found[i, i + 1 :] = data[:, i].copy() @ np.ascontiguousarray(data[:, i + 1 :])
    return np.sum(found**2)


@kernel(lambda n: (uniform(8 * n), np.arange(8 * n) * 7 % n, np.arange(0, 8 * n + 1, 8), uniform(n)), 20000)
def sparse_product(values, columns, starts, x):
    y = np.empty(len(x))
    for i in range(len(y)):
        y[i] = values[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]
    return y @ y


@kernel(lambda n: (uniform(4, n, n, 3), uniform(3, 3, 3, 8)), 32)
def convolution(images, weights):
    side = images.shape[1] - 2
    out = np.empty((len(images), side, side, 8))
    for i in range(side):
        for j in range(side):
            terms = np.expand_dims(images[:, i : i + 3, j : j + 3, :], -1) * weights
            out[:, i, j, :] = terms.sum(axis=1).sum(axis=1).sum(axis=1)
    return np.sum(np.maximum(out, 0))


@kernel(lambda n: (uniform(n, n),), 600)
def softmax(x):
    tops = np.empty((len(x), 1))
    for i in range(len(x)):
        tops[i] = np.max(x[i])
    shares = np.exp(x - tops)
    return np.sum((shares / np.sum(shares, axis=-1).reshape(-1, 1)) ** 2)


@kernel(lambda n: (uniform(n), uniform(n) * 2, uniform(n) * 3), 100000)
def great_circles(north, south, east):
    h = np.sin((south - north) / 2) ** 2 + np.cos(north) * np.cos(south) * np.sin(east / 9) ** 2
    return np.sum(2 * np.arctan2(np.sqrt(np.abs(h)), np.sqrt(1.5 - h)))


@kernel(lambda n: (uniform(n, 3), uniform(n, 1), 5), 100)
def gravity(x, mass, steps):
    speed = np.zeros_like(x)
    for _ in range(steps):
        dx, dy, dz = x[:, 0:1].T - x[:, 0:1], x[:, 1:2].T - x[:, 1:2], x[:, 2:3].T - x[:, 2:3]
        pull = (dx**2 + dy**2 + dz**2 + 0.1) ** -1.5
        speed += 0.001 * np.hstack(((dx * pull) @ mass, (dy * pull) @ mass, (dz * pull) @ mass))
        x += 0.01 * speed
    return np.sum(mass * speed**2)


@kernel(lambda n: (uniform(n), (np.arange(n) + 0.3) / n, max(n // 1000, 2)), 50000)
def ring_means(data, radius, rings):
    means = np.zeros(rings)
    for i in range(rings):
        means[i] = data[np.logical_and(i / rings <= radius, radius < (i + 1) / rings)].mean()
    return means @ means


@kernel(lambda n: (dominant(n), uniform(n)), 400)
def gaussian_likelihood(covariance, y):
    return y @ np.linalg.solve(covariance, y) + np.sum(np.log(np.diag(np.linalg.cholesky(covariance))))

import numpy as np


def parts(projection, heads, count):
    steps, batch, width = projection.shape
    return np.moveaxis(projection.reshape(steps, batch * heads, count, width // heads // count), 2, 0)


def scores(queries, keys):
    return np.einsum("qhs,khs->hqk", queries, keys) / np.sqrt(keys.shape[2])


def attended(attention, values, heads):
    mixed = np.einsum("hqk,khs->qhs", attention, values)
    return mixed.reshape(len(mixed), len(attention) // heads, heads * values.shape[2])


def contrib_interleaved_matmul_selfatt_qk(projection, heads):
    return scores(*parts(projection, heads, 3)[:2])


def contrib_interleaved_matmul_selfatt_valatt(projection, attention, heads):
    return attended(attention, parts(projection, heads, 3)[2], heads)


def contrib_interleaved_matmul_encdec_qk(queries, keys_values, heads):
    return scores(parts(queries, heads, 1)[0], parts(keys_values, heads, 2)[0])


def contrib_interleaved_matmul_encdec_valatt(keys_values, attention, heads):
    return attended(attention, parts(keys_values, heads, 2)[1], heads)

import numpy as np


def Correlation(data1, data2, size, reach, stride1, stride2, pad, is_multiply):
    first, second = (np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]) for x in (data1, data2))
    moves = [move for move in range(-reach, reach + 1) if move % stride2 == 0]
    tops, lefts = (range(reach, length - reach - size + 1, stride1) for length in first.shape[2:])
    result = np.zeros((len(first), len(moves), len(moves), len(tops), len(lefts)))
    for down, across, i, j in np.ndindex(result.shape[1:]):
        a = first[:, :, tops[i] :, lefts[j] :][:, :, :size, :size]
        b = second[:, :, tops[i] + moves[down] :, lefts[j] + moves[across] :][:, :, :size, :size]
        result[:, down, across, i, j] = (a * b if is_multiply else abs(a - b)).mean((1, 2, 3))
    return result.reshape(len(first), len(moves) ** 2, len(tops), len(lefts))

import numpy as np
from scipy.special import expit


def step(mode, given, recurrent, h, c, bounds):
    if mode == "lstm":
        i, f, g, o = np.split(given + recurrent, 4)
        c = np.clip(expit(f) * c + expit(i) * np.tanh(g), *bounds)
        return expit(o) * np.tanh(c), c
    if mode == "gru":
        (xr, xz, xn), (hr, hz, hn) = np.split(given, 3), np.split(recurrent, 3)
        z = expit(xz + hz)
        return (1 - z) * np.tanh(xn + expit(xr + hr) * hn) + z * h, c
    return np.tanh(given + recurrent) if mode == "rnn_tanh" else np.maximum(given + recurrent, 0), c


def RNN(
    data,
    parameters,
    state,
    state_cell=None,
    sequence_length=None,
    *,
    mode,
    state_size,
    num_layers,
    bidirectional=False,
    state_outputs=False,
    projection_size=None,
    lstm_state_clip_min=-np.inf,
    lstm_state_clip_max=np.inf,
    use_sequence_length=False,
):
    """One sequence at a time."""
    directions, sums = 1 + bidirectional, {"lstm": 4, "gru": 3}.get(mode, 1) * state_size
    size, bounds = projection_size or state_size, (lstm_state_clip_min, lstm_state_clip_max)
    biases = parameters[-2 * len(state) * sums :].reshape(len(state), 2, sums)
    hs, cs = state.copy(), (state if state_cell is None else state_cell).copy()

    def take(rows, columns):
        nonlocal parameters
        matrix, parameters = np.split(parameters, [rows * columns])
        return matrix.reshape(rows, columns)

    for layer in range(num_layers):
        out = np.zeros((*data.shape[:2], directions, size))
        for direction in range(directions):
            k, w, u = layer * directions + direction, take(sums, data.shape[2]), take(sums, size)
            projection = take(size, state_size) if projection_size else np.eye(size)
            for n in range(data.shape[1]):
                for t in range(int(sequence_length[n]) if use_sequence_length else len(data))[:: 1 - 2 * direction]:
                    terms = w @ data[t, n] + biases[k, 0], u @ hs[k, n] + biases[k, 1]
                    h, cs[k, n] = step(mode, *terms, hs[k, n], cs[k, n], bounds)
                    out[t, n, direction] = hs[k, n] = projection @ h
        data = out.reshape(*data.shape[:2], directions * size)
    return [data, hs, cs][: 3 if mode == "lstm" else 2] if state_outputs else data

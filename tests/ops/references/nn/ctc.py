import itertools

import numpy as np
from scipy import special


def probability(p, symbols, blank):
    """By the chance of each spelling so far, and whether its last frame was blank."""
    chances = {((), True): 1.0}
    for frame in p:
        old, chances = chances, {}
        for ((spelt, after_blank), chance), (c, weight) in itertools.product(old.items(), enumerate(frame)):
            new = spelt if c == blank or (not after_blank and spelt[-1] == c) else (*spelt, c)
            if new == symbols[: len(new)]:
                chances[new, c == blank] = chances.get((new, c == blank), 0) + chance * weight
    return sum(chances.get((symbols, after_blank), 0) for after_blank in (False, True))


def CTCLoss(data, label, data_lengths=None, label_lengths=None, blank_label="first", **flags):
    blank, padding = (0, 0) if blank_label == "first" else (data.shape[2] - 1, -1)
    found = []
    for n, row in enumerate(label.astype(int).tolist()):
        length = [*row, padding].index(padding) if label_lengths is None else int(label_lengths[n])
        frames = data[: None if data_lengths is None else int(data_lengths[n]), n]
        found.append(probability([special.softmax(frame) for frame in frames], tuple(row[:length]), blank))
    return -np.log(np.array(found, float))

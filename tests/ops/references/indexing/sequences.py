import numpy as np


def each_sequence(data, lengths, axis):
    """A view of each sequence, and its length."""
    for i, sequence in enumerate(np.moveaxis(data, 1 - axis, 0)):
        length = len(sequence) if lengths is None else int(lengths[i])
        if length > len(sequence):
            raise IndexError
        yield sequence, length


def SequenceMask(data, lengths=None, use_sequence_length=False, *, value, axis):
    masked = data.copy()
    for sequence, length in each_sequence(masked, lengths, axis):
        sequence[length:] = value
    return masked


def SequenceLast(data, lengths=None, use_sequence_length=False, *, axis):
    if lengths is None:
        return np.moveaxis(data, axis, 0)[-1]
    lasts = [sequence[length - 1] for sequence, length in each_sequence(data, lengths, axis)]
    return np.array(lasts, data.dtype).reshape(len(lengths), *data.shape[2:])


def SequenceReverse(data, lengths=None, use_sequence_length=False, *, axis):
    turned = data.copy()
    for sequence, length in each_sequence(turned, lengths, axis):
        sequence[:length] = sequence[:length][::-1].copy()
    return turned

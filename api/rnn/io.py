"""Sentences as batches for a ``BucketingModule``."""

import bisect
import collections
import logging
import random
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gradloom import nd
from gradloom.engine.errors import BadValue
from gradloom.io import DataBatch, DataDesc, DataIter
from gradloom.ops.core.spec import one_of


def encode_sentences(
    sentences: Iterable[Iterable[str]],
    vocab: dict[str, int] | None = None,
    invalid_label: int = -1,
    invalid_key: str = "\n",
    start_label: int = 0,
    unknown_token: str | None = None,
) -> tuple[list[list[int]], dict[str, int]]:
    """Each word as a number, and the vocabulary. A new one numbers them from ``start_label``, less ``invalid_label``.

    With a given one, a word that it lacks counts as ``unknown_token``, which is added if need be.
    """
    known = {invalid_key: invalid_label} if vocab is None else vocab
    taken = {invalid_label, *known.values()}
    free = (number for number in range(start_label, 1 << 62) if number not in taken)

    def number_of(word: str) -> int:
        if word not in known and vocab is not None:
            if unknown_token is None:
                raise BadValue(f"{word!r} is not in the vocabulary; give an unknown_token", "encode_sentences")
            word = unknown_token
        if word not in known:
            known[word] = next(free)
        return known[word]

    return [list(map(number_of, sentence)) for sentence in sentences], known


class BucketSentenceIter(DataIter):
    """Batches of sentences, each padded to the shortest of ``buckets`` that holds it. A word's label is the next one.

    By default there is a bucket for each length that fills a batch. Longer sentences and partial batches are left out.
    As in MXNet, ``random`` orders the batches and ``numpy.random`` the sentences.
    """

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        super().__init__(batch_size)
        self.data_name, self.label_name, self.dtype, self.invalid_label = data_name, label_name, dtype, invalid_label
        self.layout = one_of(layout, "layout", "NT", "TN")
        counts = collections.Counter(map(len, sentences))
        lengths = sorted(buckets or [length for length, count in counts.items() if count >= batch_size])
        rows: dict[int, list[list[int]]] = {length: [] for length in lengths}
        for sentence in sentences:
            if (place := bisect.bisect_left(lengths, len(sentence))) < len(lengths):
                rows[lengths[place]].append([*sentence, *[invalid_label] * (lengths[place] - len(sentence))])
        if left_out := len(sentences) - sum(map(len, rows.values())):
            logging.warning("%d sentences are longer than every bucket, and are left out", left_out)
        self.buckets = [length for length in rows if rows[length]]
        if not self.buckets:
            raise BadValue("no bucket has any sentence", "BucketSentenceIter")
        self.data = [np.array(rows[length], dtype) for length in self.buckets]
        self.idx = [
            (i, at) for i, each in enumerate(self.data) for at in range(0, len(each) - batch_size + 1, batch_size)
        ]
        self.default_bucket_key = self.buckets[-1]
        self.provide_data, self.provide_label = self._described(self.default_bucket_key)
        self.reset()

    def _described(self, length: int) -> list[list[DataDesc]]:
        shape = (self.batch_size, length) if self.layout == "NT" else (length, self.batch_size)
        return [[DataDesc(name, shape, layout=self.layout)] for name in (self.data_name, self.label_name)]

    def reset(self) -> None:
        self.curr_idx = 0
        random.shuffle(self.idx)
        for rows in self.data:
            np.random.shuffle(rows)

    def next(self) -> DataBatch:
        if self.curr_idx == len(self.idx):
            raise StopIteration
        (bucket, start), self.curr_idx = self.idx[self.curr_idx], self.curr_idx + 1
        words = self.data[bucket][start : start + self.batch_size]
        labels = np.column_stack([words[:, 1:], np.full(len(words), self.invalid_label)])
        data, label = ([nd.array(x if self.layout == "NT" else x.T, dtype=self.dtype)] for x in (words, labels))
        return DataBatch(data, label, 0, None, self.buckets[bucket], *self._described(self.buckets[bucket]))

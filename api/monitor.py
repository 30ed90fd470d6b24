"""Statistics of a symbol's arrays while it trains. Also ``mx.mon``."""

import logging
import math
import re
import weakref
from collections.abc import Callable
from typing import Any

from gradloom import autograd, nd
from gradloom._support.symbols.node import in_order
from gradloom._support.symbols.ports import input_names
from gradloom.executor import Executor
from gradloom.ops import NDArray
from gradloom.ops.core.primitive import as_list


def _root_mean_square(x: NDArray) -> NDArray:
    return nd.norm(x.astype("float32", copy=False)) / math.sqrt(max(x.size, 1))


def _as_text(statistic: NDArray) -> str:
    return f"{statistic.asscalar() if statistic.size == 1 else statistic.asnumpy()}\t"


class Monitor:
    """Every ``interval`` batches, takes ``stat_func`` of the arrays whose names match ``pattern``.

    They are each operator's outputs, with ``monitor_all`` its inputs too, the arguments, the auxiliary states, and the
    arguments' gradients, such as "fc_backward_weight". The statistic is by default the root mean square. Only the
    watched batches run operator by operator.
    """

    def __init__(
        self,
        interval: int,
        stat_func: Callable[[NDArray], Any] | None = None,
        pattern: str = ".*",
        sort: bool = False,
        monitor_all: bool = False,
    ) -> None:
        self.interval, self.stat_func = interval, stat_func or _root_mean_square
        self.re_prog, self.sort, self.monitor_all = re.compile(pattern), sort, monitor_all
        self.step, self.activated = 0, False
        self.queue: list[tuple[int, str, Any]] = []
        self._installed: list[weakref.ref[Executor]] = []

    @property
    def exes(self) -> list[Executor]:
        """The executors that it watches."""
        return [executor for reference in self._installed if (executor := reference()) is not None]

    def install(self, exe: Executor) -> None:
        """Watch an executor."""
        self._installed = [*map(weakref.ref, self.exes), weakref.ref(exe)]
        self._connect(exe)

    def _connect(self, executor: Executor) -> None:
        executor.set_monitor_callback(self._note if self.activated else None, self.monitor_all)

    def _switch(self, is_on: bool) -> None:
        self.activated = is_on
        for executor in self.exes:
            self._connect(executor)

    def _note(self, name: str, array: NDArray) -> None:
        if self.re_prog.match(name):
            with autograd.pause():
                self.queue.append((self.step, name, [x.copy() for x in as_list(self.stat_func(array))]))

    def tic(self) -> None:
        """Call before a batch."""
        if self.step % self.interval == 0:
            self.queue = []
            self._switch(True)
        self.step += 1

    def toc(self) -> list[tuple[int, str, str]]:
        """Call after a batch. It gives the batch's number, each name and its statistic as text, if it was watched."""
        if not self.activated:
            return []
        for executor in self.exes:
            gradients = executor.grad_dict
            for node in reversed(in_order(executor._symbol._heads)):
                for port, (source, _) in zip(input_names(node), node.inputs, strict=True):
                    if not source.op and (gradient := gradients.pop(source.name, None)) is not None:
                        self._note(f"{node.name}_backward_{port}", gradient)
            for name, array in (executor.arg_dict | executor.aux_dict).items():
                self._note(name, array)
        self._switch(False)
        noted, self.queue = sorted(self.queue, key=lambda entry: entry[1]) if self.sort else self.queue, []
        return [(step, name, "".join(map(_as_text, statistics))) for step, name, statistics in noted]

    def toc_print(self) -> None:
        """Log what ``toc`` gives."""
        for step, name, text in self.toc():
            logging.info("Batch: %7d %-30s %s", step, name, text)

"""Functions for a training loop to call: with a ``model.BatchEndParam`` after a batch, or after an epoch."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from . import model


def _readings(metric: Any) -> str:
    return "".join(f"\t{name}={value:f}" for name, value in (metric.get_name_value() if metric else ()))


class Speedometer:
    """Logs the speed and the metric every ``frequent`` batches. ``auto_reset`` then starts the metric afresh."""

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.frequent, self.auto_reset = batch_size, frequent, auto_reset
        self._since: tuple[int, float] | None = None  # a batch's number and time
        self._last = 0

    def __call__(self, param: model.BatchEndParam) -> None:
        now, is_new_epoch, self._last = time.perf_counter(), param.nbatch < self._last, param.nbatch
        if self._since is None or is_new_epoch:
            self._since = param.nbatch, now
        elif param.nbatch % self.frequent == 0:
            (first, start), self._since = self._since, (param.nbatch, now)
            speed, readings = (param.nbatch - first) * self.batch_size / (now - start), _readings(param.eval_metric)
            logging.info("Epoch[%d] Batch [%d]\tSpeed: %.2f samples/sec%s", param.epoch, param.nbatch, speed, readings)
            if param.eval_metric and self.auto_reset:
                param.eval_metric.reset_local()


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[model.BatchEndParam], None]:
    """Logs the metric every ``period`` batches. ``auto_reset`` then starts it afresh."""

    def callback(param: model.BatchEndParam) -> None:
        if param.eval_metric and param.nbatch % period == 0:
            logging.info("Iter[%d] Batch[%d]%s", param.epoch, param.nbatch, _readings(param.eval_metric))
            if auto_reset:
                param.eval_metric.reset_local()

    return callback


def do_checkpoint(prefix: model.Prefix, period: int = 1) -> Callable[..., None]:
    """``callback(epoch, symbol, args, aux)`` saves a checkpoint every ``period`` epochs, numbered from 1."""

    def callback(iter_no: int, sym: Any, arg: model.Parameters, aux: model.Parameters) -> None:
        if (iter_no + 1) % max(period, 1) == 0:
            model.save_checkpoint(prefix, iter_no + 1, sym, arg, aux)

    return callback


def module_checkpoint(
    mod: Any, prefix: model.Prefix, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    """``do_checkpoint`` through a module's ``save_checkpoint``, which can save the optimizer's states too."""

    def callback(iter_no: int, *ignored: object) -> None:
        if (iter_no + 1) % max(period, 1) == 0:
            mod.save_checkpoint(prefix, iter_no + 1, save_optimizer_states)

    return callback


class ProgressBar:
    """Logs how many of ``total`` batches are done, as a bar of ``length`` characters."""

    def __init__(self, total: int, length: int = 80) -> None:
        self.total, self.bar_len = total, length

    def __call__(self, param: model.BatchEndParam) -> None:
        share = param.nbatch / self.total
        logging.info("[%s] %d%%", ("=" * round(share * self.bar_len)).ljust(self.bar_len, "-"), math.ceil(100 * share))


class LogValidationMetricsCallback:
    """Logs the metric at the end of an evaluation."""

    def __call__(self, param: model.BatchEndParam) -> None:
        for name, value in param.eval_metric.get_name_value() if param.eval_metric else ():
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, name, value)

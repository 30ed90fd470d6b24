"""Applies an optimizer to parameters, after summing their gradients over devices and ranks."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gradloom as mx
from gradloom import autograd, nd
from gradloom._support.files.atomic import replacing
from gradloom.autograd.tape import Sink
from gradloom.engine.errors import BadValue, MXNetError, Unsupported, blame
from gradloom.ops.core import state
from gradloom.ops.core.thread_state import Tracer
from gradloom.ops.core.unknown import latest
from gradloom.optimizer import Optimizer, Updater, saving
from gradloom.optimizer.optimizer import Refusal

from ._errors import Refused
from ._matching import Traits, matched, traits_of
from ._parameter import Parameter


def _sink(array: Any) -> Sink:
    node, index = array._node
    return node.sinks[index]


def _is_deferred(param: Parameter) -> bool:
    return bool(param._deferred_init)


def _is_fresh_in(tracer: Tracer, sink: Sink) -> bool:
    """Whether a backward pass has reached a gradient, in the function that is being traced or before its call."""
    if sink not in tracer.notes:
        was_fresh = tracer.notes[sink] = sink.is_fresh
        tracer.depends_on(lambda: sink.is_fresh == was_fresh)
    return tracer.notes[sink]


class Trainer:
    """Trains ``params`` with an optimizer, which is given as an object or as a name with ``optimizer_params``.

    ``kvstore``, a name or a store, sums the gradients; with 'mpi' or 'dist_sync' all ranks start from rank 0's
    parameters. A parameter on several devices is updated on the first and copied to the others. With ``kvstore=None``
    or ``update_on_kvstore=False``, each copy is updated from its own gradient and has its own state.
    """

    _update_on_kvstore = False  # the store only ever sums

    def __init__(
        self,
        params: Any,
        optimizer: str | Optimizer,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Any = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        listed = [params[name] for name in sorted(params.keys())] if hasattr(params, "keys") else params
        if not isinstance(listed, list | tuple) or not all(isinstance(param, Parameter) for param in listed):
            raise Refused("params must be a list or a dict of Parameters, such as net.collect_params()", "Trainer")
        if compression_params:
            raise Unsupported("gradloom has no gradient compression", "Trainer")
        if update_on_kvstore and not kvstore:
            raise Refused("update_on_kvstore needs a kvstore", "Trainer")
        if isinstance(optimizer, Optimizer) and optimizer_params:
            raise Refused("optimizer_params go with an optimizer's name, and not with an object", "Trainer")
        self._params: list[Parameter] = list(dict.fromkeys(listed))
        self._optimizer = mx.optimizer.create(optimizer, **(optimizer_params or {}))
        self._optimizer.param_dict = dict(enumerate(self._params))
        self._scale = self._optimizer.rescale_grad
        self._updaters = [Updater(self._optimizer)]
        self._kvstore: Any = mx.kvstore.create(kvstore) if kvstore and isinstance(kvstore, str) else kvstore or None
        self._updates_each_copy = not kvstore or update_on_kvstore is False
        self._has_ranks = self._must_share = getattr(self._kvstore, "num_workers", 1) > 1
        # Backward reaches the last parameters first, so their sums can start while it goes on.
        created = list(params.values()) if hasattr(params, "keys") else self._params
        position = {param: i for i, param in enumerate(self._params)}
        self._summing_order = [position[param] for param in dict.fromkeys(reversed(created))]
        if self._has_ranks:
            self._share(self._params)
            for param in self._params:
                param._when_filled = None if param._data else lambda filled: self._share([filled])

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        """The optimizer's rate now."""
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        """Change the rate of an optimizer that has no scheduler."""
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Sum the gradients, divide them by ``batch_size``, and update the parameters.

        With several ranks, ``batch_size`` counts the samples of all. A gradient that no backward pass has reached since
        the last step is an error, and nothing changes; with ``ignore_stale_grad`` its parameter is left alone.
        """
        self._step(batch_size, ignore_stale_grad, sums=True)

    def allreduce_grads(self) -> None:
        """The first half of ``step``, so that the summed gradients can be changed before ``update``."""
        self._sum([i for i, param in enumerate(self._params) if param._grad])

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """The second half of ``step``."""
        self._step(batch_size, ignore_stale_grad, sums=False)

    def _step(self, batch_size: float, ignore_stale_grad: bool, sums: bool) -> None:
        if not batch_size > 0:
            raise BadValue(f"batch_size must be positive, not {batch_size}", "Trainer.step")
        if state.tracer is not None:
            self._trace_step(state.tracer, batch_size, ignore_stale_grad)
            return
        indices, grads, weights, sinks = [], [], [], []
        is_simple = not self._has_ranks
        for i, param in enumerate(self._params):
            if param._grad_req == "null":
                continue
            if not (copies := param._data):
                if ignore_stale_grad and param._deferred_init:
                    continue
                copies = param._arrays()  # raises
            for copy in copies:
                node, index = copy._node
                sinks.append(sink := node.sinks[index])
                if not sink.is_fresh:
                    if not ignore_stale_grad:
                        raise _stale(param, copy.context)
                    is_simple = False
            indices.append(i)
            grads.append(sink.grad)
            weights.append(copy)
        self._optimizer.rescale_grad = self._scale / batch_size
        if not is_simple or len(sinks) > len(indices):
            self._update_copies(self._reached(indices) if ignore_stale_grad else indices, sums)
        elif indices:
            self._updaters[0].apply(indices, grads, weights, 0)
        for sink in sinks:
            sink.is_fresh = False

    def _trace_step(self, tracer: Tracer, batch_size: float, ignore_stale_grad: bool) -> None:
        if self._has_ranks or any(len(param._data or ()) > 1 for param in self._params):
            tracer.give_up("its trainer sums gradients over devices or ranks")
        sinks: dict[int, Sink] = {}  # the fresh ones
        for i, param in enumerate(self._params):
            if ignore_stale_grad and param._deferred_init:
                tracer.depends_on(functools.partial(_is_deferred, param))
            elif param._grad_req == "null":
                param._note_use(tracer)
            elif _is_fresh_in(tracer, sink := _sink(param._array())):
                sinks[i] = sink
            elif not ignore_stale_grad:
                raise _stale(param, param._array().context)

        def begin() -> None:
            self._optimizer.rescale_grad = self._scale / latest(batch_size)
            for sink in sinks.values():
                sink.is_fresh = False

        tracer.effect(begin)
        tracer.notes.update(dict.fromkeys(sinks.values(), False))
        updaters = self._updaters
        tracer.depends_on(lambda: self._updaters is updaters)
        if sinks:
            grads, weights = [sink.grad for sink in sinks.values()], [self._params[i]._array() for i in sinks]
            updaters[0].apply(list(sinks), grads, weights, 0)

    def _reached(self, indices: list[int]) -> list[int]:
        """The parameters that have a fresh gradient on some device of some rank."""
        flags = [any(_sink(copy).is_fresh for copy in self._params[i]._arrays()) for i in indices]
        if self._has_ranks and flags:
            counts = nd.array(flags, mx.cpu())
            self._kvstore._sum_in_place([len(self._params)], [[counts]])
            flags = counts.asnumpy().tolist()
        return [i for i, flag in zip(indices, flags, strict=True) if flag]

    def _update_copies(self, indices: list[int], sums: bool) -> None:
        if sums:
            self._sum(indices)
        copies = {i: self._params[i]._arrays() for i in indices}
        for replica in range(max(map(len, copies.values()), default=0) if self._updates_each_copy else 1):
            chosen = [i for i in indices if replica < len(copies[i])]
            chosen = [i for i in chosen if self._kvstore or _sink(copies[i][replica]).is_fresh]
            if replica == len(self._updaters):
                self._updaters.append(Updater(self._optimizer))
            if chosen:
                weights = [copies[i][replica] for i in chosen]
                self._updaters[replica].apply(chosen, [_sink(x).grad for x in weights], weights, replica)
        if not self._updates_each_copy:
            with autograd.pause():
                for first, *others in copies.values():
                    for other in others:
                        first.copyto(other)

    def _sum(self, indices: list[int]) -> None:
        if not self._kvstore:
            return
        if state.tracer is not None and (self._has_ranks or any(len(self._params[i]._arrays()) > 1 for i in indices)):
            state.tracer.give_up("its trainer sums gradients over devices or ranks")
        if self._must_share:  # rank 0 may have loaded its parameters since this trainer was made
            self._must_share = False
            self._share(self._params)
        wanted = {i for i in indices if self._has_ranks or len(self._params[i]._arrays()) > 1}
        keys = [i for i in self._summing_order if i in wanted]
        sinks = [list(map(_sink, self._params[i]._arrays())) for i in keys]
        with autograd.pause():
            for sink in itertools.chain(*sinks):
                if not sink.is_fresh:  # it still holds the last step's sum
                    nd.zeros(sink.grad.shape, out=sink.grad)
            self._kvstore._sum_in_place(keys, [[sink.grad for sink in group] for group in sinks])

    def _share(self, params: Sequence[Parameter]) -> None:
        """Give those parameters that have values rank 0's."""
        keys = [i for i, param in enumerate(self._params) if param._data and param in params]
        with autograd.pause():
            self._kvstore._share_in_place(keys, [self._params[i]._arrays() for i in keys])

    def save_states(self, fname: str | Path) -> None:
        """Write the optimizer's states, settings and schedule. If that fails, an earlier file stays whole."""
        saved = [updater._saved(dump_optimizer=not replica) for replica, updater in enumerate(self._updaters)]
        data = saving.dumps({"params": list(map(traits_of, self._params)), "scale": self._scale, "updaters": saved})
        with replacing(fname) as file:
            file.write(data)

    def load_states(self, fname: str | Path) -> None:
        """Resume from what ``save_states`` wrote for the same parameters. If the file does not fit, nothing changes."""
        try:
            saved = saving.loads(Path(fname).read_bytes())
            if not isinstance(saved, dict) or "updaters" not in saved:
                raise BadValue("these are not a trainer's states")
            positions = matched([Traits(*param) for param in saved["params"]], self._params)
            updaters = [Updater(self._optimizer) for _ in saved["updaters"]]
            for updater, states in zip(updaters, saved["updaters"], strict=True):
                updater._restore(states)
        except MXNetError as error:
            raise blame(f"load_states({str(fname)!r})", error) from None
        self._updaters, self._scale = updaters, saved["scale"]
        self._reorder(positions)

    def _reorder(self, positions: Sequence[int]) -> None:
        """Number the parameters as a file does, since an optimizer may keep anything under their numbers."""
        optimizer, numbers = self._optimizer, {old: new for new, old in enumerate(positions)}
        self._params = [self._params[old] for old in positions]
        self._summing_order = [numbers[old] for old in self._summing_order]
        optimizer.param_dict = dict(enumerate(self._params))
        optimizer.idx2name = {numbers.get(old, old): name for old, name in optimizer.idx2name.items()}


def _stale(param: Parameter, context: Any) -> Refusal:
    return Refusal(
        f"no backward pass has reached parameter {param.name!r} on {context} since the last step. Compute the loss"
        " within autograd.record() and call backward(). If the parameter is meant to go unused at times, pass"
        " ignore_stale_grad=True; to freeze it, set its grad_req to 'null'",
        "Trainer.step",
    )

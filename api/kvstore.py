"""Stores that sum arrays over devices and over processes. Also ``mx.kv``."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gradloom import autograd, registry
from gradloom._support.files.atomic import replacing
from gradloom.engine.errors import BadType, BadValue, MXNetError, Unsupported
from gradloom.ops import NDArray, ops
from gradloom.ops.core.nesting import leaves_of
from gradloom.ops.core.wrapper import Wrapper
from gradloom.optimizer import Optimizer, Updater

Key = int | str
Groups = Sequence[Sequence[NDArray]]  # for each key, an array on each device

_IN_PROCESS = ("local", "device", "nccl")
_OVER_PROCESSES = ("mpi", "dist_sync", "dist_device_sync", "dist_sync_device", "dist")


class KVStoreBase:
    """What ``Trainer`` needs of a store. A subclass defines ``broadcast`` and ``pushpull``."""

    OPTIMIZER = "optimizer"

    @staticmethod
    def register(klass: Any) -> Any:
        """A class decorator, after which ``create`` and ``Trainer`` know the store by its name."""
        return registry.get_register_func(KVStoreBase, "kvstore")(klass)

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        return 0

    @property
    def num_workers(self) -> int:
        """How many processes take part."""
        return 1

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Copy rank 0's ``value`` into ``out`` on every rank."""
        raise NotImplementedError(f"{type(self).__name__} must define broadcast")

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Sum ``value`` over devices and ranks, into ``out`` or else in place."""
        raise NotImplementedError(f"{type(self).__name__} must define pushpull")

    def _share_in_place(self, keys: Sequence[Key], groups: Groups) -> None:
        for key, group in zip(keys, groups, strict=True):
            self.broadcast(key, group[0], list(group))

    def _sum_in_place(self, keys: Sequence[Key], groups: Groups) -> None:
        for key, group in zip(keys, groups, strict=True):
            self.pushpull(key, list(group))


@KVStoreBase.register
class TestStore(KVStoreBase):
    """The least that a store can be, as a pattern for others. It sums over this process's devices and keeps nothing."""

    __test__ = False  # whatever pytest makes of its name
    type = "teststore"

    @staticmethod
    def is_capable(capability: str) -> bool:
        """It runs no optimizer."""
        return not KVStore.is_capable(capability)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        with autograd.pause():
            _spread(value, leaves_of(out))

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        first, *others = leaves_of(value)
        with autograd.pause():
            _spread(_add_up(first.copy(), others), leaves_of(value if out is None else out))


class KVStore(KVStoreBase):
    """Arrays by key, made by ``create``.

    Each method takes one key or a list. A key's value is an array, or a list with one for each device. With several
    ranks, all must make the same calls in the same order, so ``priority`` is only a hint and has no effect.
    """

    def __init__(self, kind: str = "local") -> None:
        self.type = kind
        self._values: dict[Key, NDArray] = {}
        self._updater: Callable[[Key, NDArray, NDArray], None] | None = None
        self._ranks = None
        if kind in _OVER_PROCESSES:
            from ._support.ranks import world

            self._ranks = world()

    @property
    def rank(self) -> int:
        return self._ranks.rank if self._ranks else 0

    @property
    def num_workers(self) -> int:
        return self._ranks.size if self._ranks else 1

    @staticmethod
    def is_capable(capability: str) -> bool:
        """Whether the store has a capability. ``KVStore.OPTIMIZER`` is the only one."""
        if capability.lower() != KVStoreBase.OPTIMIZER:
            raise BadValue(f"there is no capability {capability!r}", "kvstore.is_capable")
        return True

    def init(self, key: Any, value: Any) -> None:
        """Give a new key a copy of rank 0's value."""
        keys, groups = _pairs("init", key, value)
        for each in keys:
            if each in self._values:
                raise BadValue(f"the key {each!r} has a value already", "kvstore.init")
        with autograd.pause():
            copies = [group[0].copy() for group in groups]
            self._share_in_place(keys, [[copy] for copy in copies])
        self._values.update(zip(keys, copies, strict=True))

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Sum a value over devices and ranks. The sum replaces the stored one, or is its gradient for the optimizer."""
        keys, groups = self._known("push", key, value)
        with autograd.pause():
            sums = [_add_up(group[0].copy(), group[1:]) for group in groups]
            self._sum_in_place(keys, [[total] for total in sums])
            for each, total in zip(keys, sums, strict=True):
                stored = self._values[each]
                if self._updater:
                    self._updater(each, total.as_in_context(stored.context), stored)
                else:
                    total.copyto(stored)

    def pull(self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True) -> None:
        """Copy the stored value into ``out``. With ``ignore_sparse``, the sparse arrays among those are left alone."""
        with autograd.pause():
            for each, group in zip(*self._known("pull", key, out), strict=True):
                _spread(self._values[each], [x for x in group if x.stype == "default" or not ignore_sparse])

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """``push``, and then ``pull`` into ``out`` or else into ``value``."""
        out = value if out is None else out
        self._known("pushpull", key, out)
        self.push(key, value)
        self.pull(key, out, ignore_sparse=False)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """``init``, and then ``pull``."""
        self.init(key, value)
        self.pull(key, out, ignore_sparse=False)

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """Have ``push`` update the stored values with an optimizer. Each rank runs its own copy."""
        self._set_updater(Updater(optimizer))

    def _set_updater(self, updater: Callable[[Key, NDArray, NDArray], None]) -> None:
        self._updater = updater

    def save_optimizer_states(self, fname: str | Path, dump_optimizer: bool = False) -> None:
        """Write the optimizer's states to a file; see ``Updater.get_states``."""
        states = self._optimizing().get_states(dump_optimizer)
        with replacing(fname) as file:
            file.write(states)

    def load_optimizer_states(self, fname: str | Path) -> None:
        """Read what ``save_optimizer_states`` wrote."""
        self._optimizing().set_states(Path(fname).read_bytes())

    def set_gradient_compression(self, compression_params: Any) -> None:
        """Not available: sums are exact."""
        raise Unsupported("gradloom has no gradient compression", "kvstore")

    def row_sparse_pull(self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None) -> None:
        """Give row-sparse arrays the stored value's rows at ``row_ids``: one array of them for all, or one for each."""
        keys, groups = self._known("row_sparse_pull", key, out)
        targets = [(each, target) for each, group in zip(keys, groups, strict=True) for target in group]
        wanted = leaves_of(row_ids)
        if len(wanted) not in (1, len(targets)) or any(target.stype != "row_sparse" for _, target in targets):
            raise BadValue(
                "out must be row-sparse, with one array of row_ids or one for each", "kvstore.row_sparse_pull"
            )
        with autograd.pause():
            for (each, target), rows in zip(targets, itertools.cycle(wanted)):
                ops._retain(self._values[each], rows).copyto(target)

    def _optimizing(self) -> Updater:
        if not isinstance(self._updater, Updater):
            raise MXNetError("the store has no optimizer; call set_optimizer first", "kvstore")
        return self._updater

    def _known(self, method: str, key: Any, value: Any) -> tuple[list[Key], Groups]:
        keys, groups = _pairs(method, key, value)
        for each, group in zip(keys, groups, strict=True):
            if each not in self._values:
                raise BadValue(f"the key {each!r} has no value; call init first", f"kvstore.{method}")
            shape = self._values[each].shape
            for array in group:
                if array.shape != shape:
                    raise BadValue(f"the key {each!r} has shape {shape}, not {array.shape}", f"kvstore.{method}")
        return keys, groups

    # A trainer's arrays are not stored, so they take no further memory and trainers can share a store.

    def _share_in_place(self, keys: Sequence[Key], groups: Groups) -> None:
        if self._ranks:
            self._ranks.broadcast(keys, [group[0] for group in groups])
        for first, *others in groups:
            _spread(first, others)

    def _sum_in_place(self, keys: Sequence[Key], groups: Groups) -> None:
        sums = [_add_up(first, others) for first, *others in groups]
        if self._ranks:
            self._ranks.sum(keys, sums)
        for first, *others in groups:
            _spread(first, others)


def _add_up(total: NDArray, others: Sequence[NDArray]) -> NDArray:
    for other in others:
        total += other.as_in_context(total.context)
    return total


def _spread(value: NDArray, targets: Sequence[NDArray]) -> None:
    for target in targets:
        value.copyto(target)


def _pairs(method: str, key: Any, value: Any) -> tuple[list[Key], Groups]:
    """The distinct keys of a call, and the arrays of each."""
    keys, values = (key, value) if isinstance(key, list | tuple) else ([key], [value])
    if not isinstance(values, list | tuple) or len(keys) != len(values):
        raise BadValue(f"{len(keys)} keys need a list of as many values", f"kvstore.{method}")
    groups: dict[Key, list[NDArray]] = {}
    for each, arrays in zip(keys, values, strict=True):
        arrays = arrays if isinstance(arrays, list | tuple) else [arrays]
        arrays = [x.as_nd_ndarray() if isinstance(x, Wrapper) else x for x in arrays]  # type: ignore[attr-defined]
        if not isinstance(each, int | str):
            raise BadType(f"a key must be an integer or a string, not {each!r}", f"kvstore.{method}")
        if not arrays or not all(isinstance(array, NDArray) for array in arrays):
            raise BadType(f"the key {each!r} needs an NDArray or a list of them", f"kvstore.{method}")
        groups.setdefault(each, []).extend(arrays)
    return list(groups), list(groups.values())


def create(name: str = "local") -> KVStoreBase:
    """A store. 'local' and 'device' sum over this process's devices; 'mpi' and 'dist_sync' over MPI's ranks too."""
    if not isinstance(name, str):
        raise BadType(f"expected a name, not {name!r}", "kvstore.create")
    kind, registered = name.lower(), registry.get_registry(KVStoreBase)
    if kind in registered:
        return registered[kind]()
    if kind not in (*_IN_PROCESS, *_OVER_PROCESSES):
        raise BadValue(f"there is no store {name!r}; choose local, device, mpi or dist_sync", "kvstore.create")
    return KVStore(kind)

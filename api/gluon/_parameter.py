"""A block's weight: its values and gradient on each device, made once its shape is known."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import gradloom as mx
from gradloom import Context, MXNetError, autograd, nd
from gradloom.engine.locks import lock_freed_in_children
from gradloom.ops.core import Array, NDArray, modes, ops, state
from gradloom.ops.core.dtypes import as_dtype
from gradloom.ops.core.thread_state import Tracer
from gradloom.ops.core.wrapper import Wrapper, unwrapped
from gradloom.ops.random.keys import initialising
from gradloom.ops.sparse.formats import FORMATS, zeros_as
from gradloom.util import is_np_array, is_np_shape

from ._errors import DeferredInitializationError, Refused, check_choice

Contexts = Context | Sequence[Context] | None

# Held while shapes are settled and graphs are built, since a block's first call may come from many threads.
first_call = lock_freed_in_children()


class Deferred(NamedTuple):
    """What ``initialize`` was asked for, kept until the shape is known."""

    init: Any
    contexts: list[Context]
    default_init: Any


def as_shape(shape: Any) -> tuple[int, ...]:
    """A size or several, as a tuple."""
    return tuple(map(operator.index, shape if np.ndim(shape) else [shape]))


def shape_is_known(shape: Sequence[int] | None) -> bool:
    """Whether a shape is given in full. A size of 0 or -1 is unknown."""
    return shape is not None and all(size > 0 for size in shape)


def merged_shape(ours: Sequence[int] | None, theirs: Sequence[int]) -> tuple[int, ...] | None:
    """All that two partly known shapes say, or ``None`` if they disagree."""
    if ours is None:
        return tuple(theirs)
    if len(ours) != len(theirs) or any(a != b and a > 0 and b > 0 for a, b in zip(ours, theirs, strict=True)):
        return None
    return tuple(a if a > 0 else b for a, b in zip(ours, theirs, strict=True))


def statistics_dtype(dtype: Any) -> Any:
    """The dtype of BatchNorm's parameters in a network of some dtype. Halves are too coarse for running means."""
    return "float32" if np.dtype(dtype) == np.float16 else dtype


def as_contexts(ctx: Contexts) -> list[Context]:
    """One device, several or the current one, as a list."""
    contexts = [mx.current_context()] if ctx is None else [ctx] if isinstance(ctx, Context) else list(ctx)
    if not contexts or not all(isinstance(context, Context) for context in contexts):
        raise Refused(f"ctx must be a Context or a list of them, not {ctx!r}")
    return contexts


class _Fillings:
    count = 0  # how often any parameter has been given new arrays


fillings = _Fillings()


class _Keeps:
    """Asks whether a parameter still has some arrays."""

    def __init__(self, parameter: Parameter, arrays: list[NDArray]) -> None:
        self.parameter, self.arrays = parameter, arrays

    def __call__(self) -> bool:
        return self.parameter._data is self.arrays

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Keeps) and other.arrays is self.arrays


def _retained(table: NDArray, row_id: NDArray) -> NDArray:
    """A gradient has only the rows that were read if they were read from the table itself."""
    return table if mx.autograd.is_recording() else ops._retain(table, row_id)


class Parameter:
    """A weight, with a copy and a gradient on each of its devices.

    A 0 in ``shape`` is unknown. With ``allow_deferred_init``, the first forward pass fills it in. ``grad_req`` is
    "write", "add" or "null". The optimizer multiplies its learning rate and weight decay by ``lr_mult`` and
    ``wd_mult``. ``init`` takes precedence over the initializer that is given for a whole block. ``stype`` and
    ``grad_stype`` are the storage types of its values and of its gradient.
    """

    _stype = _grad_stype = "default"  # for those that were pickled without
    _is_numpys = False  # whether it gives the arrays of ``mx.np``
    _is_variance = False  # one without an initializer of its own, so that it gets the weights'

    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: int | Sequence[int] | None = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        for option, storage in (("stype", stype), ("grad_stype", grad_stype)):
            check_choice(option, storage, "default", "row_sparse", "csr")
        self._stype, self._grad_stype, self._is_numpys = stype, grad_stype, is_np_array()
        check_choice("grad_req", grad_req, "write", "add", "null")
        self.name, self.lr_mult, self.wd_mult, self.init = name, lr_mult, wd_mult, init
        self._shape = None if shape is None else as_shape(shape)
        self._dtype = dtype
        self._allow_deferred_init, self._differentiable = allow_deferred_init, differentiable
        self._grad_req = grad_req if differentiable else "null"
        self._data: list[NDArray] | None = None
        self._grad: list[NDArray] | None = None
        self._by_context: dict[Context | None, NDArray] = {}  # a sole copy is under None too
        self._deferred_init: Deferred | None = None
        self._var: Any = None
        self._when_filled: Callable[[Parameter], None] | None = None  # lets a trainer give all ranks the same values

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self.dtype})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_var": None, "_when_filled": None}

    def __setstate__(self, members: dict[str, Any]) -> None:
        vars(self).update(members)
        for array in self._data or ():
            array._node = None  # a copy that was made while recording leads back to the original
        if self._data and self._grad:
            autograd.mark_variables(self._data, self._grad, self._grad_req)

    @property
    def grad_req(self) -> str:
        """Whether a backward pass writes the gradient, adds to it, or leaves it out."""
        return self._grad_req

    @grad_req.setter
    def grad_req(self, req: str) -> None:
        check_choice("grad_req", req, "write", "add", "null")
        if self._differentiable and req != self._grad_req:
            self._grad_req = req
            if self._data:
                self._hold(self._data)

    @property
    def dtype(self) -> Any:
        """The type of the elements. Setting it casts them."""
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def shape(self) -> Any:
        """The shape as far as it is known. Setting it only fills in unknown sizes, which ``np_shape`` makes -1."""
        return (
            self._shape and tuple([size if size > 0 else -1 for size in self._shape]) if is_np_shape() else self._shape
        )

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        merged = merged_shape(self._shape, as_shape(shape))
        if merged is None:
            raise Refused(f"parameter {self.name!r} has shape {self._shape}, which does not fit {tuple(shape)}")
        if merged != self._shape:
            self._shape, self._var = merged, None

    def initialize(
        self, init: Any = None, ctx: Contexts = None, default_init: Any = None, force_reinit: bool = False
    ) -> None:
        """Make the values, or note how to if the shape is not yet known.

        The initializer is the first that is given of ``init``, ``self.init``, ``default_init`` and ``Uniform()``.
        """
        if self._data and not force_reinit:
            warnings.warn(f"parameter {self.name!r} is already initialized; pass force_reinit=True", stacklevel=2)
            return
        default_init = "uniform" if default_init is None else default_init
        chosen = next(choice for choice in (init, self.init, default_init) if choice is not None)
        self._is_numpys |= is_np_array()
        request = Deferred(chosen, as_contexts(ctx), default_init)
        if shape_is_known(self._shape):
            self._fill(request)
        elif self._allow_deferred_init:
            self._deferred_init = request
        else:
            raise Refused(f"parameter {self.name!r} cannot be initialized, since its shape is {self._shape}")

    def _finish_deferred_init(self) -> None:
        with first_call:
            if not self._deferred_init:
                return
            if not shape_is_known(self._shape):
                raise Refused(
                    f"the shape of parameter {self.name!r} could not be inferred beyond {self._shape}."
                    " Give it in full, with in_units, in_channels or input_size"
                )
            self._fill(self._deferred_init)

    def _fill(self, request: Deferred) -> None:
        inits = mx.initializer
        init, default = (inits.create(x) if isinstance(x, str) else x for x in (request.init, request.default_init))
        with initialising():
            values = nd.zeros(self._shape, request.contexts[0], self._dtype)
            if not isinstance(init, inits.Initializer):  # Mixed, Load or a function, which go by the name
                init(inits.InitDesc(self.name), self._in_style(values))
            else:
                caller = default if isinstance(default, inits.Initializer) else init
                caller(inits.InitDesc(self.name, {"__init__": init}), self._in_style(values))
            if self._is_variance and (values.asnumpy() < 0).any():
                values[:] = 1
            self._hold([values, *[values.copyto(context) for context in request.contexts[1:]]])
            if self._when_filled:
                self._when_filled(self)

    def _place(self, values: NDArray, contexts: Sequence[Context]) -> None:
        with initialising():
            values, self._is_numpys = values.astype(self._dtype, copy=False), self._is_numpys or is_np_array()
            self._hold([values.copyto(context) for context in contexts])

    def _load_init(
        self, data: NDArray, ctx: Contexts = None, cast_dtype: bool = False, dtype_source: str = "current"
    ) -> None:
        """Take saved values, initialized or not. Programs use this to move a checkpoint into a block."""
        check_choice("dtype_source", dtype_source, "current", "saved")
        data = unwrapped(data)
        if misfit := self._misfit(data, ctx, cast_dtype):
            raise Refused(f"parameter {self.name!r} {misfit}")
        self._take(data, ctx, dtype_source)

    def _misfit(self, saved: NDArray, ctx: Contexts, cast_dtype: bool) -> str | None:
        """Why it cannot take saved values, if it cannot."""
        if merged_shape(self.shape, saved.shape) != saved.shape or not saved.size:
            return f"has shape {self.shape}, but the saved one has {saved.shape}"
        if not cast_dtype and np.dtype(self.dtype) != saved.dtype:
            return (
                f"is {np.dtype(self.dtype)}, but the saved one is {saved.spec.dtype}; pass cast_dtype=True to convert"
            )
        if ctx is not None and (self._data or self._deferred_init) and set(as_contexts(ctx)) != set(self.list_ctx()):
            return f"was initialized on {self.list_ctx()}, not on {ctx}; move it with reset_ctx"
        return None

    def _take(self, saved: NDArray, ctx: Contexts, dtype_source: str) -> None:
        if dtype_source == "saved" and np.dtype(self.dtype) != saved.dtype:
            self.cast(saved.dtype)
        if self._data or self._deferred_init:
            self.set_data(saved)
        else:
            self.shape = saved.shape
            self._place(saved, as_contexts(ctx))

    def _hold(self, arrays: list[NDArray]) -> None:
        """Take arrays as the copies, and give each a new gradient."""
        self._grad = None
        with initialising():
            arrays = [array if array.stype == self._stype else self._stored_as(array) for array in arrays]
        for array in arrays:
            array._node = None
        if self._grad_req != "null":
            with initialising():
                self._grad = [zeros_as(self._grad_stype, array.spec) for array in arrays]
                autograd.mark_variables(arrays, self._grad, self._grad_req)
        self._data = arrays
        self._set_copies({array.context: array for array in arrays} | ({None: arrays[0]} if len(arrays) == 1 else {}))
        self._deferred_init = None

    def _set_copies(self, by_context: dict[Context | None, NDArray]) -> None:
        self._by_context = by_context
        fillings.count += 1

    def _stored_as(self, array: NDArray) -> NDArray:
        return array.tostype("default") if self._stype == "default" else FORMATS[self._stype].from_dense(array)

    def _in_style(self, array: NDArray) -> Any:
        return array.as_np_ndarray() if self._is_numpys and array.stype == "default" else array

    def _note_use(self, tracer: Tracer) -> None:
        """A trace holds for as long as the parameter keeps its arrays."""
        if self._data:
            tracer.depends_on(_Keeps(self, self._data))

    def data(self, ctx: Context | None = None) -> NDArray:
        """The values on a device: by default the only one, or else the current one."""
        self._require_dense(True)
        return self._in_style(self._array(ctx))

    def list_data(self) -> list[NDArray]:
        """The values on each device."""
        self._require_dense(True)
        return list(map(self._in_style, self._arrays())) if self._is_numpys else self._arrays()

    def row_sparse_data(self, row_id: NDArray) -> NDArray:
        """Some rows of a row-sparse parameter, on the device of their numbers. While recording, it has all rows."""
        self._require_dense(False)
        return _retained(self._array(row_id.context), row_id)

    def list_row_sparse_data(self, row_id: NDArray) -> list[NDArray]:
        """The same on each device."""
        self._require_dense(False)
        return [_retained(array, row_id) for array in self._arrays()]

    def _require_dense(self, is_dense: bool) -> None:
        if (self._stype == "default") is not is_dense:
            advice = "row_sparse_data(), outside a HybridBlock" if is_dense else "data()"
            raise MXNetError(f"parameter {self.name!r} has the storage type {self._stype!r}; use {advice}")

    def _for_block(self, context: Context) -> NDArray:
        """What ``data`` gives, which a subclass may override. Raises ``KeyError`` if there are no values there yet."""
        array = self._by_context[context]
        return array if self._gives_its_own() else unwrapped(self.data(context))

    def _gives_its_own(self) -> bool:
        return type(self).data is Parameter.data and self._stype == "default"

    def _array(self, ctx: Context | None = None) -> NDArray:
        if state.tracer is not None:
            self._note_use(state.tracer)
        try:
            return self._by_context[ctx]
        except KeyError:
            pass
        with first_call:
            self._arrays()
            context = ctx or mx.current_context()
            if context not in self._by_context:
                raise MXNetError(
                    f"parameter {self.name!r} was not initialized on {context}, only on {self.list_ctx()}."
                    " Move the input with as_in_context, or the parameter with reset_ctx"
                )
            return self._by_context[context]

    def _arrays(self) -> list[NDArray]:
        if self._data:
            if state.tracer is not None:
                self._note_use(state.tracer)
            return self._data
        if self._deferred_init:
            raise DeferredInitializationError(
                f"parameter {self.name!r} has no values yet, because its shape {self._shape} is settled by the first"
                " forward pass. Pass a batch through the block first, or give in_units, in_channels or input_size"
            )
        raise MXNetError(
            f"parameter {self.name!r} has not been initialized. Call initialize() or load_parameters() on the"
            " outermost block; its children's parameters are in collect_params(), not in params"
        )

    def grad(self, ctx: Context | None = None) -> NDArray:
        """The gradient on a device, which is chosen as in ``data``."""
        return self.list_grad()[self.list_ctx().index(self._array(ctx).context)]

    def list_grad(self) -> list[NDArray]:
        """The gradient on each device."""
        self._arrays()
        if self._grad is None:
            raise MXNetError(f"parameter {self.name!r} has no gradient, because its grad_req is 'null'")
        return list(map(self._in_style, self._grad)) if self._is_numpys else self._grad

    def list_ctx(self) -> list[Context]:
        """The devices that the parameter is on, or will be on once its shape is known."""
        if deferred := self._deferred_init:
            return deferred.contexts
        return [array.context for array in self._arrays()]

    def set_data(self, data: Any) -> None:
        """Write values into the copy on each device."""
        contexts = self.list_ctx()
        with modes(recorder=None) if self._data and state.tracer is not None else initialising():
            values: Any = unwrapped(data) if isinstance(data, Array | Wrapper) else nd.array(data, dtype=self._dtype)
            if merged_shape(self._shape, values.shape) != values.shape or not values.size:
                raise Refused(f"parameter {self.name!r} has shape {self._shape}, but the data has {values.shape}")
            if not self._data:
                self.shape = values.shape
                self._place(values, contexts)
                return
            for array in self._arrays():
                values.astype(self._dtype, copy=False).copyto(array)

    def _reduce(self) -> NDArray:
        """The values on the CPU: the mean of the copies."""
        with initialising():
            first, *others = (array.copyto(mx.cpu()) for array in self._arrays())
            if not others or first.spec.dtype.kind != "f":
                return first
            # In 64 bits, so that equal copies give exactly their value.
            total = nd.add_n(*[x.astype("float64") for x in (first, *others)])
            return (total / (1 + len(others))).astype(first.dtype)

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move to other devices."""
        if self._deferred_init:
            self._deferred_init = self._deferred_init._replace(contexts=as_contexts(ctx))
        elif not self._data:
            raise Refused(f"parameter {self.name!r} has not been initialized, so it cannot be moved", "reset_ctx")
        else:
            self._place(self._reduce(), as_contexts(ctx))

    def zero_grad(self) -> None:
        """Set the gradient to 0 on each device."""
        with modes(recorder=None):
            for grad in self._grad or ():
                nd.zeros(grad.shape, out=grad)

    def cast(self, dtype: Any) -> None:
        """Change the type of the values and of the gradient."""
        as_dtype(dtype)
        self._dtype, self._var = dtype, None
        if self._data:
            with initialising():
                self._hold([array.astype(dtype) for array in self._data])

    def var(self) -> Any:
        """The symbol that stands for this parameter."""
        if self._var is None:
            init = self.init if isinstance(self.init, str) or hasattr(self.init, "dumps") else None
            options: dict[str, Any] = {"lr_mult": self.lr_mult, "wd_mult": self.wd_mult, "init": init}
            options |= {} if self._stype == "default" else {"stype": self._stype}
            self._var = mx.sym.var(self.name, shape=self.shape, dtype=self._dtype, **options)
        return self._var.as_np_ndarray() if self._is_numpys else self._var


class Constant(Parameter):
    """A parameter with given values, which has no gradient and which trainers leave alone."""

    def __init__(self, name: str, value: Any) -> None:
        with initialising():
            self.value: NDArray = unwrapped(value) if isinstance(value, NDArray | Wrapper) else nd.array(value)
        super().__init__(name, "null", self.value.shape, self.value.dtype, differentiable=False)

    @property
    def grad_req(self) -> str:
        return "null"

    @grad_req.setter
    def grad_req(self, req: str) -> None:
        if req != "null":
            warnings.warn(f'Constant parameter "{self.name}" does not support grad_req other than "null"', stacklevel=2)

    def _fill(self, request: Deferred) -> None:
        self._place(self.value, request.contexts)

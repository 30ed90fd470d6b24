"""JIT-compiled operators with checked gradients, under MXNet's names: ``import gradloom as mx``."""

from gradloom import autograd, engine
from gradloom.engine.devices import Context, cpu, current_context, gpu
from gradloom.engine.errors import MXNetError

from . import base, context, nd, random
from ._support import launcher as _launcher
from ._support.lazy import lazy_attributes

__version__ = "0.2.0"
__all__ = [
    "Context",
    "MXNetError",
    "autograd",
    "base",
    "context",
    "cpu",
    "current_context",
    "engine",
    "gpu",
    "nd",
    "random",
]

_TRANSFORMS = ("grad", "value_and_grad", "vjp", "jvp", "jacobian", "hessian", "hvp")
_CONTROL_FLOW = ("scan", "while_loop", "fori_loop", "cond", "switch")

# MXNet's second names for modules, and what it has at the top.
PLACES = {
    "ndarray": "gradloom.nd",
    "symbol": "gradloom.sym",
    "init": "gradloom.initializer",
    "kv": "gradloom.kvstore",
    "viz": "gradloom.visualization",
    "img": "gradloom.image",
    "mod": "gradloom.module",
    "mon": "gradloom.monitor",
    "numpy_extension": "gradloom.npx",
    "rnd": "gradloom.random",
    "AttrScope": "gradloom.attribute:AttrScope",
    "cpu_pinned": "gradloom.context:cpu_pinned",
    "elementwise": "gradloom.autograd.derive.scalar_operators:elementwise",
    "njit": "gradloom.autograd.derive.dispatcher:njit",
    "custom_vjp": "gradloom.autograd.derive.custom:custom_vjp",
    **{name: f"gradloom._support.transforms.gradients:{name}" for name in _TRANSFORMS},
    **{name: f"gradloom._support.transforms.control:{name}" for name in _CONTROL_FLOW},
    "jit": "gradloom._support.transforms.jit:jit",
    "vmap": "gradloom._support.transforms.vmap:vmap",
    "NotCompiled": "gradloom._support.transforms.adopting:NotCompiled",
    "kernel": "gradloom.autograd.derive.user_kernel:kernel",
    "NO_GRADIENT": "gradloom.ops.core:NO_GRADIENT",
    "alias_mxnet": "gradloom._compat.alias:alias_mxnet",
    **{name: f"gradloom.util:{name}" for name in ("np_shape", "is_np_shape", "set_np_shape", "use_np_shape")},
    **{name: f"gradloom.util:{name}" for name in ("np_array", "is_np_array", "use_np", "use_np_array")},
}
ABSENT = {"rtc": "run-time CUDA C; use gradloom.kernel", "onnx": "ONNX", "library": "loadable libraries"}
ABSENT |= {name: f"module {name}" for name in ("executor_manager", "libinfo", "notebook", "torch", "tvmop")}
ABSENT |= {f"numpy_{name}": "C interface" for name in ("dispatch_protocol", "op_fallback", "op_signature")}
__getattr__ = lazy_attributes(__name__, PLACES, ABSENT)
vars(autograd)["__getattr__"] = lazy_attributes(autograd.__name__, {}, {"get_symbol": "get_symbol; use export"})

if _launcher.is_one_of_several():  # the others may be waiting for this rank long before it makes a store
    _launcher.end_job_on_exception()

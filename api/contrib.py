"""Other names for ``nd.contrib`` and ``sym.contrib``. The rest of MXNet's ``contrib`` is not here."""

from gradloom._support.lazy import lazy_attributes

__path__: list[str] = []  # so that its members can be imported as submodules

_PLACES = {
    **dict.fromkeys(("nd", "ndarray"), "gradloom.nd.contrib"),
    **dict.fromkeys(("sym", "symbol"), "gradloom.sym:contrib"),
}
_ABSENT = {
    **dict.fromkeys(("quant", "quantization"), "quantization"),
    "amp": "automatic mixed precision; use cast and multi_precision",
    "autograd": "contrib.autograd; use autograd",
    **{name: f"contrib.{name}" for name in ("io", "onnx", "svrg_optimization", "tensorboard", "tensorrt", "text")},
}
__getattr__ = lazy_attributes(__name__, _PLACES, _ABSENT)

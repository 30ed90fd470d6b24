"""Layers that normalise their input, and then scale it by ``gamma`` and shift it by ``beta``."""

from typing import Any

from gradloom.gluon._parameter import Parameter, statistics_dtype
from gradloom.gluon.block import HybridBlock
from gradloom.gluon.parameter import ParameterDict


class _Norm(HybridBlock):
    """Without ``scale``, gamma is not learned; without ``center``, beta is not."""

    _kwargs: dict[str, Any]

    def _add_affine(self, size: int, scale: bool, center: bool, gamma_initializer: Any, beta_initializer: Any) -> None:
        self.gamma = self._vector("gamma", size, gamma_initializer, scale)
        self.beta = self._vector("beta", size, beta_initializer, center)

    def _vector(self, name: str, size: int, init: Any, is_learned: bool) -> Parameter:
        grad_req = "write" if is_learned else "null"
        return self.params.get(
            name, grad_req=grad_req, shape=(size,), init=init, allow_deferred_init=True, differentiable=is_learned
        )

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self._kwargs.items())
        size = "" if "num_groups" in self._kwargs else f", in_channels={self.gamma.shape[0] or None}"
        return f"{type(self).__name__}({options}{size})"


class BatchNorm(_Norm):
    """Normalises each channel along ``axis``: by the batch's statistics in training, and else by their running means.

    Each training pass keeps a share ``momentum`` of the running means. ``use_global_stats`` uses them in training too.
    """

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {
            "axis": axis,
            "eps": epsilon,
            "momentum": momentum,
            "fix_gamma": not scale,
            "use_global_stats": use_global_stats,
        }
        self._add_affine(in_channels, scale, center, gamma_initializer, beta_initializer)
        self.running_mean = self._vector("running_mean", in_channels, running_mean_initializer, False)
        self.running_var = self._vector("running_var", in_channels, running_variance_initializer, False)

    def cast(self, dtype: Any) -> None:
        super().cast(statistics_dtype(dtype))

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
        return F.BatchNorm(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


class BatchNormReLU(BatchNorm):
    """BatchNorm, then relu."""

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
        return F.relu(super().hybrid_forward(F, x, gamma, beta, running_mean, running_var))


class InstanceNorm(_Norm):
    """Normalises each channel of each sample. The channels are along ``axis``."""

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._axis, self._epsilon = axis, epsilon
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._add_affine(in_channels, scale, center, gamma_initializer, beta_initializer)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        if self._axis == 1:
            return F.InstanceNorm(x, gamma, beta, eps=self._epsilon, name="fwd")
        y = F.InstanceNorm(F.swapaxes(x, 1, self._axis), gamma, beta, eps=self._epsilon, name="fwd")
        return F.swapaxes(y, 1, self._axis)


class LayerNorm(_Norm):
    """Normalises along ``axis``."""

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._axis, self._epsilon = axis, epsilon
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._add_affine(in_channels, scale, center, gamma_initializer, beta_initializer)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(data, gamma, beta, axis=self._axis, eps=self._epsilon)


class GroupNorm(_Norm):
    """Normalises each of ``num_groups`` groups of channels in each sample. A group has one gamma and one beta."""

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._num_groups, self._epsilon = num_groups, epsilon
        self._kwargs = {"eps": epsilon, "num_groups": num_groups, "center": center, "scale": scale}
        self._add_affine(num_groups, scale, center, gamma_initializer, beta_initializer)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.GroupNorm(data, gamma, beta, num_groups=self._num_groups, eps=self._epsilon)

"""Batch normalisation that whitens the pair (Re, Im) of each channel."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._arrays import require_count
from .._linalg import complex_dtype, is_untracked
from .._torch import is_autocasting, is_transformed
from . import planar
from .casting import as_complex
from .constraint import Constrained
from .hand_gradient import evaluate
from .planar import Small, small, transposed

# Rounding errors grow by the largest mean square over the least variance. Past this, the input is centred in double.
_MAX_CONDITION = 200


class _Moments(NamedTuple):
    mean: Small
    covariance: Small
    whitening: Small
    delta: Small
    t: Small

    @classmethod
    def given(cls, mean: Small, covariance: Small, eps: float) -> "_Moments":
        return cls(mean, covariance, *planar.inverse_root(covariance, eps))

    @classmethod
    def of_batch(cls, x: Tensor, eps: float, scratch: Tensor | None = None) -> "_Moments":
        (total, squares), share = planar.sums(x, x, scratch), x.shape[1] / x.numel()
        mean = total * share
        return cls.given(mean, squares * share - mean * transposed(mean), eps)

    def are_safe(self) -> bool:
        """Whether the input's own precision is enough."""
        return bool(((self.t + abs(self.mean)) * transposed(self.whitening)).max() < math.sqrt(_MAX_CONDITION))

    def normalise(self, x: Tensor, weight: Tensor, bias: Tensor, out: Tensor | None = None) -> Tensor:
        plain = not isinstance(self.mean, Tensor)
        matrices = small(weight, plain) @ self.whitening
        return planar.combine(small(bias, plain) - matrices @ self.mean, (matrices, x), out=out)

    def formula(self, eps: float, spare: list[Tensor], x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor]:
        if is_untracked(x) and spare:
            return (self.normalise(x, weight, bias, spare.pop()),)
        # Autograd has to see the moments depend on the input.
        return (self.of_batch(x, eps).normalise(x, weight, bias),)

    def gradient(self, g: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        scratch, root, share = torch.empty_like(x), self.whitening, x.shape[1] / x.numel()
        total, outer = planar.sums(g, x, scratch)
        by_weight = (outer - total * transposed(self.mean)) @ root
        direct = root @ transposed(small(weight, x.is_cpu))
        # The part that goes through the covariance solves √V X + X √V = Q, which has a closed form for 2×2.
        q = direct @ by_weight
        q = q + transposed(q)
        indirect = (q + self.delta * (root @ q @ root)) / (self.t * (-2 / share))
        offset = direct @ total * -share - indirect @ self.mean
        by_x = planar.combine(offset, (direct, g), (indirect, x), out=scratch)
        return by_x, planar.as_tensor(by_weight, weight.dtype), planar.as_tensor(total, bias.dtype)


class _BatchNorm(Constrained, torch.nn.modules.batchnorm._BatchNorm):
    _ranks: tuple[int, ...]
    weight: Any
    bias: Any
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        # torch's class is a base only so that its tools, such as update_bn, find the layer.
        torch.nn.Module.__init__(self)
        if not eps > 0:
            raise ValueError(f"eps must be positive, or a constant channel could not be whitened; got {eps}")
        self.num_features, self.eps, self.momentum = require_count(num_features, "num_features"), eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        numbers = torch.empty(num_features, device=device, dtype=complex_dtype(dtype))
        matrices = numbers.real.new_empty(num_features, 2, 2)
        self.register_parameter("weight", torch.nn.Parameter(matrices.clone()) if affine else None)
        self.register_parameter("bias", torch.nn.Parameter(numbers.clone()) if affine and bias else None)
        count = numbers.new_empty((), dtype=torch.long)
        for name, value in (("running_mean", numbers), ("running_var", matrices), ("num_batches_tracked", count)):
            self.register_buffer(name, value if track_running_stats else None)
        self._remember({})
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.zero_().diagonal(0, 1, 2).fill_(1)
            self.num_batches_tracked.zero_()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Start again at the scale I/√2, which gives E abs(y)² = 1, and no shift."""
        self.reset_running_stats()
        if self.weight is not None:
            self.weight.zero_().diagonal(0, 1, 2).fill_(math.sqrt(0.5))
        if self.bias is not None:
            self.bias.zero_()

    def forward(self, input: Tensor) -> Tensor:
        if is_autocasting():
            # Autocast would take the real 2×2 matrices to half precision.
            with torch.autocast(input.device.type, enabled=False):
                return self._forward(input)
        return self._forward(input)

    @np.errstate(all="ignore")
    def _forward(self, input: Tensor) -> Tensor:
        bias, running_mean = self.bias, self.running_mean
        x = as_complex(input, bias if running_mean is None else running_mean).resolve_conj()
        by_batch, dtype = self.training or running_mean is None, x.dtype
        self._check_input(x, by_batch)
        if not x.numel():
            # Each parameter still gets a gradient, which DistributedDataParallel waits for.
            return x + sum(parameter.sum() for parameter in self.parameters())

        # The memory in which the moments are summed then takes the output.
        spare: list[Tensor] = []
        centre = None
        if is_transformed() or x.is_meta or not (moments := self._moments(x, by_batch, spare)).are_safe():
            x, axes = x.to(torch.complex128), (0, *range(2, x.dim()))
            centre = x.detach().mean(axes) if by_batch else running_mean.to(x.dtype)
            x = x - centre.view(-1, *[1] * (x.dim() - 2))
            moments = self._moments(x, by_batch, spare, centre)
        if self.training and self.track_running_stats and running_mean is not None:
            self._track(moments, centre, x.numel() // x.shape[1])

        weight, bias = self._affine(x)
        if not by_batch:
            return moments.normalise(x, weight, bias).to(dtype)
        formula = functools.partial(moments.formula, self.eps, spare)
        return evaluate(formula, moments.gradient, x, weight, bias).to(dtype)

    def _affine(self, x: Tensor) -> tuple[Tensor, Tensor]:
        weight, bias, real, channels = self.weight, self.bias, x.dtype.to_real(), x.shape[1]
        return (
            torch.eye(2, dtype=real, device=x.device).expand(channels, 2, 2) if weight is None else weight.to(real),
            x.new_zeros(channels) if bias is None else bias.to(x.dtype),
        )

    def _moments(self, x: Tensor, by_batch: bool, spare: list[Tensor], centre: Tensor | None = None) -> _Moments:
        if by_batch:
            spare[:] = [] if is_transformed() else [torch.empty_like(x)]
            return _Moments.of_batch(x.detach(), self.eps, *spare)
        # In eval(), autograd finds the gradient, so it needs tensors, and ones that training will not change.
        plain = x.is_cpu and not (torch.is_grad_enabled() or is_transformed())
        mean = self.running_mean.clone() if centre is None else self.running_mean - centre
        covariance = self.running_var.to(x.dtype.to_real(), copy=True)
        return _Moments.given(small(mean, plain), small(covariance, plain), self.eps)

    def _check_input(self, x: Tensor, by_batch: bool) -> None:
        if x.dim() not in self._ranks or x.shape[1] != self.num_features:
            raise ValueError(
                f"{type(self).__name__} takes {' or '.join(map(str, self._ranks))} axes, the second with "
                f"num_features={self.num_features} channels; got shape {tuple(x.shape)}"
            )
        if by_batch and x.numel() == x.shape[1]:
            raise ValueError(
                f"Expected more than 1 value per channel when training, got shape {tuple(x.shape)}; "
                "use a larger batch, or eval()"
            )

    def _track(self, moments: _Moments, centre: Tensor | None, count: int) -> None:
        batches, mean, covariance = self.num_batches_tracked.add_(1), self.running_mean, self.running_var
        share = 1 / float(batches) if self.momentum is None else self.momentum
        seen = planar.as_tensor(moments.mean, mean.dtype)
        mean.lerp_(seen if centre is None else seen.add(centre).to(mean.dtype), share)
        covariance.lerp_(planar.as_tensor(moments.covariance * (count / (count - 1)), covariance.dtype), share)


class ComplexBatchNorm1d(_BatchNorm):
    """Whitens each channel of (N, C) or (N, C, L), with the arguments of `torch.nn.BatchNorm1d`.

    `weight` and `running_var` hold a real 2×2 matrix for each channel. `bias` and `running_mean` are complex.
    """

    _ranks = (2, 3)


class ComplexBatchNorm2d(_BatchNorm):
    """`ComplexBatchNorm1d` for (N, C, H, W)."""

    _ranks = (4,)


class ComplexBatchNorm3d(_BatchNorm):
    """`ComplexBatchNorm1d` for (N, C, D, H, W)."""

    _ranks = (5,)

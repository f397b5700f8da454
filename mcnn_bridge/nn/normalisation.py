"""Batch normalisation that whitens the pair (Re, Im) of each channel."""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arrays import require_count
from .._linalg import complex_dtype, is_transformed, is_untracked
from . import planar
from .casting import as_complex
from .constraint import Constrained
from .hand_gradient import evaluate

# Rounding errors grow by the largest mean square over the least variance. Past this, the input is centred in double.
_MAX_CONDITION = 200


class _Moments(NamedTuple):
    mean: Tensor
    covariance: Tensor
    whitening: Tensor
    delta: Tensor
    t: Tensor

    @classmethod
    def given(cls, mean: Tensor, covariance: Tensor, eps: float) -> "_Moments":
        return cls(mean, covariance, *planar.inverse_root(covariance, eps))

    @classmethod
    def of_batch(cls, x: Tensor, eps: float) -> "_Moments":
        share = x.shape[1] / x.numel()
        mean, squares = planar.channel_sum(x) * share, planar.outer_sum(x, x, x.conj_physical())
        centre = planar.column(mean)
        return cls.given(mean, torch.baddbmm(squares, centre, centre.mT, beta=share, alpha=-1), eps)

    def are_safe(self) -> bool:
        """Whether the input's own precision is enough."""
        ratio = (self.t + self.mean.abs().view(-1, 1, 1)) * self.whitening
        return not ratio.is_meta and ratio.max().item() < math.sqrt(_MAX_CONDITION)


def _normalise(moments: _Moments, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    matrices = torch.bmm(weight, moments.whitening)
    a, b = planar.as_pair(matrices, x)
    y, offset = (x * b.conj()).conj_physical_(), planar.offset(matrices, moments.mean, bias, x)
    return torch.addcmul(y, x, a) + offset if is_transformed() else y.addcmul_(x, a).add_(offset)


def _by_batch(moments: _Moments, eps: float, x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor]:
    return (_normalise(moments if is_untracked(x) else _Moments.of_batch(x, eps), x, weight, bias),)


def _by_batch_gradient(moments: _Moments, g: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    (mean, _, root, delta, t), share = moments, x.shape[1] / x.numel()
    total, scratch = planar.channel_sum(g), x.conj_physical()
    outer = torch.baddbmm(planar.outer_sum(g, x, scratch), planar.column(total), planar.column(mean).mT, alpha=-1)
    by_weight, direct = torch.bmm(outer, root), torch.bmm(root, weight.mT)
    # The part that goes through the covariance solves √V X + X √V = Q, which has a closed form for 2×2.
    q = torch.bmm(direct, by_weight)
    q = q + q.mT
    indirect = torch.addcmul(q, torch.bmm(torch.bmm(root, q), root), delta).div_(t).mul_(-share / 2)

    (a, b), (c, d) = planar.as_pair(direct, x), planar.as_pair(indirect, x)
    offset = planar.offset(indirect, mean, planar.offset(direct, total * share, torch.zeros_like(mean), x).ravel(), x)
    by_x = torch.mul(g, b.conj(), out=scratch).addcmul_(x, d.conj()).conj_physical_()
    return by_x.addcmul_(g, a).addcmul_(x, c).add_(offset), by_weight, total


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
        if torch._C._is_any_autocast_enabled():
            # Autocast would take the real 2×2 matrices to half precision.
            with torch.autocast(input.device.type, enabled=False):
                return self._forward(input)
        return self._forward(input)

    def _forward(self, input: Tensor) -> Tensor:
        bias, running_mean = self.bias, self.running_mean
        x = as_complex(input, bias if running_mean is None else running_mean).resolve_conj()
        by_batch, dtype = self.training or running_mean is None, x.dtype
        self._check_input(x, by_batch)
        if not x.numel():
            return x.clone()

        def measure(x: Tensor, centre: Tensor | None = None) -> _Moments:
            if by_batch:
                return _Moments.of_batch(x.detach(), self.eps)
            mean = running_mean if centre is None else running_mean - centre
            return _Moments.given(mean, self.running_var.to(x.dtype.to_real()), self.eps)

        centre = None
        if is_transformed() or not (moments := measure(x)).are_safe():
            x = x.to(torch.complex128)
            centre = planar.channel_sum(x.detach()) * (x.shape[1] / x.numel()) if by_batch else running_mean.to(x)
            x = x - planar.per_channel(centre, x)
            moments = measure(x, centre)
        if self.training and self.track_running_stats and running_mean is not None:
            self._track(moments.mean if centre is None else moments.mean + centre, moments.covariance, x)

        real, weight = moments.whitening, self.weight
        weight = torch.eye(2, dtype=real.dtype, device=x.device).expand_as(real) if weight is None else weight.to(real)
        bias = torch.zeros_like(moments.mean) if bias is None else bias.to(x.dtype)
        if not by_batch:
            return _normalise(moments, x, weight, bias).to(dtype)
        formula = functools.partial(_by_batch, moments, self.eps)
        return evaluate(formula, functools.partial(_by_batch_gradient, moments), x, weight, bias).to(dtype)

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

    def _track(self, mean: Tensor, covariance: Tensor, x: Tensor) -> None:
        batches, count = self.num_batches_tracked.add_(1), x.numel() // x.shape[1]
        share = 1 / float(batches) if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean.to(self.running_mean.dtype), share)
        self.running_var.mul_(1 - share).add_(covariance, alpha=share * count / (count - 1))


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

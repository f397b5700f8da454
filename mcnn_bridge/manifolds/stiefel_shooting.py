"""A geodesic between any two tall Stiefel points: straighten a path between them, then shoot along it.

It lies in the span of both points. In an orthonormal basis of that span which begins with X, the start is
E = [I; 0], and the velocity C = [A; B] leads to exp(CEᴴ − ECᴴ) E exp(−A).
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._linalg import eigh, exp_differences, hermitian_part, polar_factor, real_inner, real_norm, unitary_eig

# The segments of the path, and the largest move at which it counts as straight. Few pairs need the later rounds.
_ROUNDS = ((12, 1e-2), (24, 1e-3), (48, 1e-5))
_MAX_STRAIGHTENINGS, _MAX_SHOTS = 2000, 40
_EPS = torch.finfo(torch.float64).eps


def connect(x: Tensor, y: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The velocity from X to Y, and a map that is zero but has the derivative of Newton's step for a miss."""
    side = x.shape[-1]
    basis = torch.cat([x, torch.linalg.qr(torch.cat([x, y], -1)).Q[..., side:]], -1)
    goals = basis.mH @ y
    flat = goals.reshape(-1, *goals.shape[-2:])
    velocity, left = torch.zeros_like(flat), torch.arange(len(flat), device=x.device)
    for segments, straight in _ROUNDS:
        velocity[left], arrived = _shoot(_straighten(flat[left], segments, straight), flat[left])
        if not len(left := left[~arrived]):
            break
    else:
        raise RuntimeError(f"No geodesic was found for {len(left)} of {len(flat)} pairs; move one point a little")
    velocity = velocity.view_as(goals)
    return basis @ velocity, lambda miss: _Correction.apply(miss, basis, velocity, False, True)


def _straighten(goal: Tensor, segments: int, straight: float) -> Tensor:
    """The first velocity of a path to `goal`, after descending on its energy Σ ‖Xₖ₊₁ − Xₖ‖²."""
    side = goal.shape[-1]
    # The first path turns the whole span, by the unitary matrix nearest to the identity that takes E to the goal.
    rest = torch.linalg.qr(goal, mode="complete").Q[..., side:]
    angles, vectors = unitary_eig(torch.cat([goal, rest @ polar_factor(rest[..., side:, :].mH)], -1), 100 * _EPS)
    times = torch.linspace(0, 1, segments + 1, dtype=angles.dtype, device=goal.device).view(-1, 1, 1, 1)
    path = (vectors * torch.exp(1j * times * angles.unsqueeze(-2))) @ vectors[..., :side, :].mH

    # In flat space, this inverse of the second difference would straighten the path in one step.
    t = times[1:-1].view(-1, 1)
    green = (segments * torch.minimum(t, t.mT) * (1 - torch.maximum(t, t.mT))).to(goal.dtype)
    moving = torch.ones_like(angles[..., :1, None], dtype=torch.bool)
    for _ in range(_MAX_STRAIGHTENINGS):
        inner = path[1:-1]
        acceleration = tangent_part(inner, path[2:] + path[:-2] - 2 * inner)
        move = tangent_part(inner, torch.tensordot(green, acceleration, 1))
        moving &= real_norm(move, 2, keepdim=True).amax(0) > straight
        if not moving.any():
            break
        path[1:-1] = polar_factor(inner + moving * move)
    # The first derivative by a one-sided difference of third order.
    return tangent_part(path[0], (2 * path[3] - 9 * path[2] + 18 * path[1] - 11 * path[0]) * (segments / 6))


def tangent_part(x: Tensor, u: Tensor) -> Tensor:
    return u - x @ hermitian_part(x.mH @ u)


class _Shot:
    """The end of the geodesic with a velocity C, and its derivative J by C, in the eigenbases of both exponents."""

    def __init__(self, velocity: Tensor) -> None:
        rows, self.side = velocity.shape[-2:]
        half = torch.nn.functional.pad(velocity, (0, rows - self.side))
        self.angles, self.vectors = eigh(-1j * (half - half.mH))
        back_angles, self.back = eigh(1j * velocity[..., : self.side, :])
        self.top = self.vectors[..., : self.side, :]
        self.differences, self.back_differences = exp_differences(self.angles), exp_differences(back_angles)
        turned, unwind = self.vectors * (1j * self.angles).exp().unsqueeze(-2), (1j * back_angles).exp().unsqueeze(-2)
        self.tail = self.top.mH @ (self.back * unwind) @ self.back.mH
        self.head, self.end = turned @ (self.top.mH @ self.back), turned @ self.tail

    def forward(self, change: Tensor) -> Tensor:
        half = self.vectors.mH @ change @ self.top
        turn = self.back.mH @ change[..., : self.side, :] @ self.back * self.back_differences
        return self.vectors @ (((half - half.mH) * self.differences) @ self.tail) - self.head @ (turn @ self.back.mH)

    def adjoint(self, miss: Tensor) -> Tensor:
        half = self.vectors.mH @ miss @ self.tail.mH * self.differences.conj()
        change = self.vectors @ ((half - half.mH) @ self.top.mH)
        turn = self.head.mH @ miss @ self.back * self.back_differences.conj()
        change[..., : self.side, :] -= self.back @ turn @ self.back.mH
        return self.tangent_(change)

    def tangent_(self, change: Tensor) -> Tensor:
        change[..., : self.side, :] -= hermitian_part(change[..., : self.side, :])
        return change

    def solve(self, wanted: Tensor, damping: Tensor | float, share: Tensor | float) -> Tensor:
        """(JᴴJ + damping)⁻¹ `wanted` by conjugate gradients, until `share` of the squared residual is left."""
        solution, residual, direction = torch.zeros_like(wanted), wanted, wanted
        square = real_inner(residual, residual, 2, keepdim=True)
        enough = share * square
        for _ in range(min(4 * wanted.shape[-2:].numel(), 500)):
            if not (busy := square > enough).any():
                break
            image = self.adjoint(self.forward(direction)) + damping * direction
            length = torch.where(busy, square / real_inner(direction, image, 2, keepdim=True), 0)
            solution, residual = solution + length * direction, residual - length * image
            before, square = square, real_inner(residual, residual, 2, keepdim=True)
            direction = residual + torch.where(busy, square / before, 0) * direction
        return solution


def _shoot(velocity: Tensor, goal: Tensor) -> tuple[Tensor, Tensor]:
    """Levenberg and Marquardt's method on the miss, which also converges where J is singular."""
    floor = 30 * _EPS * math.sqrt(goal.shape[-2:].numel())
    left = torch.arange(len(goal), device=goal.device)
    misses = torch.full_like(left, math.inf, dtype=torch.float64)
    for remaining in reversed(range(_MAX_SHOTS)):
        shot = _Shot(velocity[left])
        miss = goal[left] - shot.end
        size = real_norm(miss, 2, keepdim=True)
        misses[left], going = size.ravel(), size > floor
        if not (remaining and going.any()):
            break
        share = torch.maximum(size, floor / (10 * size)).clamp(max=0.03).square()
        velocity[left] += shot.solve(shot.adjoint(miss * going), size.square() / 4 + _EPS, share)
        left = left[going.ravel()]
    # At a conjugate point the last digits come slowly.
    return velocity, misses < 1e-9


class _Correction(torch.autograd.Function):
    """J⁻¹ or its adjoint, on whole n×p matrices. At a solution the miss is zero, so the value needs no solve."""

    @staticmethod
    def forward(given: Tensor, basis: Tensor, velocity: Tensor, adjoint: bool, zero: bool) -> Tensor:
        if zero:
            return torch.zeros_like(given)
        shot, inside = _Shot(velocity), basis.mH @ given
        # Outside the span, J multiplies from the right by one small matrix.
        means = (0.5j * shot.angles).exp() * torch.sinc(shot.angles / (2 * math.pi))
        outer = torch.linalg.pinv(shot.top * means.unsqueeze(-2) @ shot.tail)
        outside = (given - basis @ inside) @ (outer.mH if adjoint else outer)
        if adjoint:
            return outside + basis @ shot.forward(shot.solve(shot.tangent_(inside), _EPS, 1e-26))
        return outside + basis @ shot.solve(shot.adjoint(inside), _EPS, 1e-26)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[1:3])
        ctx.save_for_forward(*inputs[1:3])
        ctx.adjoint = inputs[3]

    @staticmethod
    def backward(ctx: Any, *grad: Tensor) -> tuple[Tensor | None, ...]:
        return _Correction.apply(grad[0], *ctx.saved_tensors, not ctx.adjoint, False), None, None, None, None

    @staticmethod
    def jvp(ctx: Any, *changes: Any) -> Tensor:
        return _Correction.apply(changes[0], *ctx.saved_tensors, ctx.adjoint, False)

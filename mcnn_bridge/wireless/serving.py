"""Choices of whom to serve, as masks over the users."""

import torch
from torch import Tensor

from .._linalg import squared_modulus

#: Up to so many users, every choice is tried.
FEW = 6
# With more, an exchange is among so many of the least promising that are served and of the most promising that are not.
_EXCHANGED = 3


def rounds(users: int) -> int:
    return 0 if users == 1 else 1 if users <= FEW else users


def other_choices(amplitudes: Tensor, promise: Tensor) -> Tensor:
    """(B, choices, K): all of them, or those that drop, add or exchange one user."""
    users, device = amplitudes.shape[1], amplitudes.device
    if users <= FEW:
        every = (torch.arange(1, 2**users, device=device)[:, None] >> torch.arange(users, device=device)) % 2 == 1
        return every.expand(len(amplitudes), -1, -1)
    served, flips = squared_modulus(amplitudes) > 1e-6, torch.eye(users, dtype=torch.bool, device=device)
    leaving = flips[torch.where(served, -promise, -torch.inf).topk(_EXCHANGED).indices]
    joining = flips[torch.where(served, -torch.inf, promise).topk(_EXCHANGED).indices]
    exchanges = (leaving.unsqueeze(1) ^ joining.unsqueeze(2)).flatten(1, 2)
    return served.unsqueeze(1) ^ torch.cat([flips.expand(len(served), -1, -1), exchanges], 1)


def rate_bound(choices: Tensor, norms: Tensor, weights: Tensor) -> Tensor:
    """What each choice would reach without interference, if each user's channel had its greatest norm.

    Any price of power gives a bound. This one is exact if water-filling leaves no chosen user out.
    """
    weights, floors = weights.unsqueeze(1) * choices, 1 / norms.square().clamp(min=1e-200).unsqueeze(1)
    bound, active = torch.full_like(weights[..., 0], torch.inf), weights > 0
    for _ in range(3):
        level = (1 + (floors * active).sum(2, keepdim=True)) / (weights * active).sum(2, keepdim=True)
        powers = (weights * level - floors).relu()
        dual = (weights * (powers / floors).log1p()).sum(2) + (1 - powers.sum(2)) / level[..., 0]
        bound, active = torch.fmin(bound, dual), powers > 0
    return torch.where(weights.sum(2) > 0, bound, 0)

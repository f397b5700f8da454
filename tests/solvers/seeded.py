"""What the tests of constraints, minimax and gradients through a solve share."""

import numpy as np
import torch

from comparisons.constrained_problems import normal
from mcnn_bridge import ComplexEuclid, ComplexSphere

FLAT, SPHERE = ComplexEuclid(), ComplexSphere(ndim=1)


def draw(*shape, seed=0):
    return torch.as_tensor(normal(np.random.default_rng(seed), *shape))


def energy(z, axes=-1):
    return (z * z.conj()).real.sum(axes)

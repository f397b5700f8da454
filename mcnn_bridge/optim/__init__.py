"""torch's optimizers, on manifolds."""

from .clip import clip_grad_norm_
from .rules import ManifoldAdagrad, ManifoldAdam, ManifoldRMSprop, ManifoldSGD

__all__ = ["ManifoldAdagrad", "ManifoldAdam", "ManifoldRMSprop", "ManifoldSGD", "clip_grad_norm_"]

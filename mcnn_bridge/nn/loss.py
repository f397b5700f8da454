"""The mean squared error of complex numbers."""

import torch
from torch import Tensor

from .._arrays import require_choice
from .._linalg import as_real
from .casting import KeepsComplex, as_complex


class ComplexMSELoss(KeepsComplex):
    """The mean of abs(input − target)², a real number. `reduction` may also be "sum" or "none"."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        require_choice(reduction, "reduction", ("mean", "sum", "none"))
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        input, target = as_complex(input), as_complex(target)
        if input.shape != target.shape:
            # Broadcasting (N, 1) against (N,) would compare every output with every target.
            raise ValueError(
                f"input has shape {tuple(input.shape)} and target {tuple(target.shape)}; reshape or expand one"
            )
        loss = torch.nn.functional.mse_loss(as_real(input), as_real(target), reduction=self.reduction)
        if self.reduction == "none":
            return loss.sum(-1)
        return 2 * loss if self.reduction == "mean" else loss

"""The adaptive optimizers' pass over the entries, for optim/moments.py."""

from typing import Any

import numpy as np

from .._jit import rule


@rule
def divide_by_root(
    vector: Any, gradient: Any, moment: Any, keep: float, weight: float, debias: float, eps: float
) -> Any:
    """Set `moment` to keep · moment + weight · abs(gradient)², and return vector / (debias · √moment + eps)."""
    result, real = np.empty_like(vector), vector.dtype.type
    out, v, g, m = result.ravel(), vector.ravel(), gradient.ravel(), moment.ravel()
    for i in range(len(m)):
        m[i] = real(keep) * m[i] + real(weight) * (g[2 * i] * g[2 * i] + g[2 * i + 1] * g[2 * i + 1])
        factor = real(1) / (real(debias) * np.sqrt(m[i]) + real(eps))
        out[2 * i], out[2 * i + 1] = v[2 * i] * factor, v[2 * i + 1] * factor
    return result

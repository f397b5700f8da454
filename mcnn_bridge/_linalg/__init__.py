"""Linear algebra on complex tensors under the real metric Re tr(UᴴV)."""

from .exponential import matrix_exp
from .polar import polar_factor
from .products import add_product, add_times_small, product, small_product
from .qr import householder_factor, qr_factor
from .real import (
    as_real,
    chirp,
    complex_dtype,
    constant,
    is_safe,
    is_untracked,
    real_inner,
    real_norm,
    rescaled,
    squared_modulus,
    trailing_axes,
)

__all__ = [
    "add_product",
    "add_times_small",
    "as_real",
    "chirp",
    "complex_dtype",
    "constant",
    "householder_factor",
    "is_safe",
    "is_untracked",
    "matrix_exp",
    "polar_factor",
    "product",
    "qr_factor",
    "real_inner",
    "real_norm",
    "rescaled",
    "small_product",
    "squared_modulus",
    "trailing_axes",
]

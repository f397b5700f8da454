"""Linear algebra on complex tensors under the real metric Re tr(UᴴV)."""

from .constants import constant, identity_like, kept
from .entries import as_shaped, entries, from_entries, write_back
from .exponential import matrix_exp
from .hermitian import cholesky, eigh, hermitian_part, is_finite, is_singular
from .logarithm import DERIVATIVE_ORDERS, exp_differences, gram_log, unitary_eig, unitary_log
from .polar import polar_factor
from .precision import SINGLE, InDouble, at_full_precision, full_precision, is_precision_lowered
from .products import LONGEST_SUM, add_product, add_times_small, gram_excess, product, small_product
from .qr import factor_after_step, householder_factor, qr_factor
from .real import (
    as_real,
    chirp,
    complex_dtype,
    is_safe,
    is_untracked,
    lift,
    real_dtype,
    real_entries,
    real_inner,
    real_norm,
    rescaled,
    squared_modulus,
    trailing_axes,
)
from .spherical import STEEPEST_SINE

__all__ = [
    "DERIVATIVE_ORDERS",
    "LONGEST_SUM",
    "SINGLE",
    "STEEPEST_SINE",
    "InDouble",
    "add_product",
    "add_times_small",
    "as_real",
    "as_shaped",
    "at_full_precision",
    "chirp",
    "cholesky",
    "complex_dtype",
    "constant",
    "eigh",
    "entries",
    "exp_differences",
    "factor_after_step",
    "from_entries",
    "full_precision",
    "gram_excess",
    "gram_log",
    "hermitian_part",
    "householder_factor",
    "identity_like",
    "is_finite",
    "is_precision_lowered",
    "is_safe",
    "is_singular",
    "is_untracked",
    "kept",
    "lift",
    "matrix_exp",
    "polar_factor",
    "product",
    "qr_factor",
    "real_dtype",
    "real_entries",
    "real_inner",
    "real_norm",
    "rescaled",
    "small_product",
    "squared_modulus",
    "trailing_axes",
    "unitary_eig",
    "unitary_log",
    "write_back",
]

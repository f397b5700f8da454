"""How far an unmixing matrix is from undoing a known mixing."""

from .._arrays import Data, as_tensor, in_kind, real_precision, require_finite


def amari_index(unmixing: Data, mixing: Data) -> Data:
    """From 0, where `unmixing @ mixing` only orders and scales the sources, to 1. Leading axes broadcast.

    With P = abs(unmixing @ mixing), it sums (Σ P / max P − 1) over the rows and over the columns, and divides by
    2n(n − 1).
    """
    w = as_tensor(unmixing, "unmixing")
    a = as_tensor(mixing, "mixing", w.device)
    if min(w.dim(), a.dim()) < 2 or w.shape[-2:] != a.mT.shape[-2:]:
        raise ValueError(
            f"unmixing must end in (sources, channels) and mixing in (channels, sources); "
            f"got {tuple(w.shape)} and {tuple(a.shape)}"
        )
    if any(1 != i != j != 1 for i, j in zip(w.shape[:-2][::-1], a.shape[:-2][::-1], strict=False)):
        raise ValueError(
            f"The batch axes of unmixing and mixing must broadcast, got {tuple(w.shape)} and {tuple(a.shape)}"
        )
    require_finite(w, "unmixing")
    require_finite(a, "mixing")
    precision, n = real_precision(w, a), w.shape[-2]
    dtype = precision.to_complex() if w.is_complex() or a.is_complex() else precision
    p = (w.to(dtype) @ a.to(dtype)).abs()
    # A row or a column of zeros has lost a source, and counts as the worst.
    rows, columns = ((p.sum(axis) / p.amax(axis)).nan_to_num(n).sub(1).sum(-1) for axis in (-1, -2))
    return in_kind((rows + columns) / max(2 * n * (n - 1), 1), unmixing)

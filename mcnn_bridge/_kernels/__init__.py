"""Compiled loops for the CPU. Each is a faster way to compute what a manifold, layer or optimizer defines in torch.

They take contiguous NumPy arrays of real numbers, in which a complex number is two. The first use of one loads numba.
"""

import importlib
from typing import Any

_MODULES = {
    "Circles": "spheres",
    "Spheres": "spheres",
    "Frames": "frames",
    "Flat": "flat",
    "divide_by_root": "moments",
    "shared": "threads",
}
_SUBMODULES = ("arcs", "definite", "modulus", "subspaces", "tiles", "whitening")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _MODULES:
        raise AttributeError(name)
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]

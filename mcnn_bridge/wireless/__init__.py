"""Baselines for beamforming: hybrid precoding and reflecting surfaces."""

from .channels import clustered_channel, spectral_efficiency
from .hybrid import HybridDesign, hybrid_beamforming
from .surface import SurfaceDesign, optimize_ris

__all__ = [
    "HybridDesign",
    "SurfaceDesign",
    "clustered_channel",
    "hybrid_beamforming",
    "optimize_ris",
    "spectral_efficiency",
]

"""Complex networks with constrained weights."""

from .activations import Cardioid, CReLU, ModReLU, SplitActivation, ZReLU
from .constraint import constrain, project_
from .drift import OffManifoldWarning
from .dropout import ComplexDropout, ComplexDropout1d, ComplexDropout2d, ComplexDropout3d
from .layers import (
    ManifoldConv,
    ManifoldConv1d,
    ManifoldConv2d,
    ManifoldConv3d,
    ManifoldConvTranspose1d,
    ManifoldConvTranspose2d,
    ManifoldConvTranspose3d,
    ManifoldLinear,
)
from .loss import ComplexMSELoss
from .normalisation import ComplexBatchNorm1d, ComplexBatchNorm2d, ComplexBatchNorm3d
from .pooling import (
    ComplexAdaptiveAvgPool1d,
    ComplexAdaptiveAvgPool2d,
    ComplexAdaptiveAvgPool3d,
    ComplexAvgPool1d,
    ComplexAvgPool2d,
    ComplexAvgPool3d,
    ComplexMaxPool1d,
    ComplexMaxPool2d,
    ComplexMaxPool3d,
)
from .recurrent import ManifoldRNN

__all__ = [
    "CReLU",
    "Cardioid",
    "ComplexAdaptiveAvgPool1d",
    "ComplexAdaptiveAvgPool2d",
    "ComplexAdaptiveAvgPool3d",
    "ComplexAvgPool1d",
    "ComplexAvgPool2d",
    "ComplexAvgPool3d",
    "ComplexBatchNorm1d",
    "ComplexBatchNorm2d",
    "ComplexBatchNorm3d",
    "ComplexDropout",
    "ComplexDropout1d",
    "ComplexDropout2d",
    "ComplexDropout3d",
    "ComplexMSELoss",
    "ComplexMaxPool1d",
    "ComplexMaxPool2d",
    "ComplexMaxPool3d",
    "ManifoldConv",
    "ManifoldConv1d",
    "ManifoldConv2d",
    "ManifoldConv3d",
    "ManifoldConvTranspose1d",
    "ManifoldConvTranspose2d",
    "ManifoldConvTranspose3d",
    "ManifoldLinear",
    "ManifoldRNN",
    "ModReLU",
    "OffManifoldWarning",
    "SplitActivation",
    "ZReLU",
    "constrain",
    "project_",
]

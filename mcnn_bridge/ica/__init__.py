"""Blind source separation of real and complex signals."""

from .amari import amari_index
from .separation import Separation, separate

__all__ = ["Separation", "amari_index", "separate"]

"""Points without a constraint."""

import numpy as np


class Flat:
    def project(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        return u

    def retract(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        return x + u

    def step_(self, x: np.ndarray, u: np.ndarray, scale: float) -> None:
        x += scale * u

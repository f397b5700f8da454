"""The bar of finished problems."""

import threading
from typing import Self

import numpy as np
from tqdm.auto import tqdm

from .records import PAUSES, Exit


class Progress:
    """Counts each problem once, when its first descent ends. It does nothing unless `shown`."""

    def __init__(self, total: int, shown: bool) -> None:
        self._bar = tqdm(total=total, unit="problem") if shown else None
        self._counted, self._lock = np.zeros(total * shown, bool), threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def note(self, records: np.ndarray) -> None:
        if self._bar is not None:
            self.finish(records["problem"][~np.isin(records["exit"], (Exit.RUNNING, *PAUSES))])

    def finish(self, numbers: np.ndarray) -> None:
        if self._bar is not None:
            with self._lock:
                self._bar.update(np.count_nonzero(~self._counted[numbers]))
                self._counted[numbers] = True

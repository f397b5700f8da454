"""The threads of NumPy's BLAS. Woken on busy cores for each matrix of a batch, they made a solve 20 times as slow."""

import contextlib
import functools
import threading
from collections.abc import Iterator

import threadpoolctl

_limiting = threading.Lock()
_libraries = functools.cache(lambda: threadpoolctl.ThreadpoolController().select(internal_api="openblas"))


@contextlib.contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """A block in which NumPy's products use `count` threads. The setting is the process's, so the first block wins."""
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _libraries().limit(limits=count):
            yield
    finally:
        _limiting.release()

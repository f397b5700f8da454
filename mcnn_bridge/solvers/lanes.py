"""Two waves at a time, each on a thread of its own with half of torch's threads.

A wave's tensors are too small for torch to share out, and between them Python runs. A third lane would mostly wait,
since only one at a time may be in the user's function.
"""

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

import torch

LANES = 2


def in_lanes(solve: Callable[[Any], bool], waves: Sequence[Any], halt: Callable[[], None]) -> list[Any]:
    """Call `solve` on at least `LANES` waves, and return those that it declined. `halt` makes it return soon."""
    threads, started = torch.get_num_threads(), threading.Barrier(LANES + 1)

    def settle() -> None:
        # The first question fixes this thread's setting, which it would otherwise take from the process later.
        torch.get_num_threads()
        torch.set_num_threads(threads // LANES)
        torch.set_grad_enabled(False)
        started.wait()

    with ThreadPoolExecutor(LANES, initializer=settle) as pool:
        try:
            futures = [pool.submit(contextvars.copy_context().run, solve, wave) for wave in waves]
            started.wait()
            # Threads that start later take the last setting.
            torch.set_num_threads(threads)
            for future in as_completed(futures):
                future.result()
        except BaseException:
            started.abort()
            halt()
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)
            raise
    return [wave for wave, future in zip(waves, futures, strict=True) if not future.result()]

"""Two waves at a time, each on a thread of its own with half of torch's threads.

A wave's tensors are too small for torch to share out. The user's function still runs on the caller's thread, one call
after another, so only the backward passes and the solver overlap. A third lane would mostly wait for its turn.
"""

import contextvars
import functools
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import torch

LANES = 2


class Lanes:
    def __init__(self) -> None:
        # The calls that lanes ask for, each with the queue for its result; and the futures of finished waves.
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def on_caller(self, call: Callable[[], Any]) -> Any:
        """From a lane, `call()` on the thread that is in `solve`, with autograd recording."""
        self._requests.put((call, reply := queue.SimpleQueue[Any]()))
        if (result := reply.get()) is CancelledError:
            raise CancelledError
        return result

    def solve(self, solve: Callable[[Any], None], waves: Sequence[Any]) -> None:
        """Call `solve` on each of at least `LANES` waves."""
        threads = torch.get_num_threads()
        share = threads // LANES
        # Each thread's setting is its own, but one that starts later takes the last that was made.
        settled = threading.Barrier(LANES, functools.partial(_as_default, threads))
        reply, futures = None, []
        torch.set_num_threads(share)
        with ThreadPoolExecutor(LANES, initializer=_settle, initargs=(share, settled)) as pool:
            try:
                for wave in waves:
                    futures.append(pool.submit(contextvars.copy_context().run, solve, wave))
                    futures[-1].add_done_callback(lambda future: self._requests.put((future.result, None)))
                left = len(futures)
                with torch.enable_grad():
                    while left:
                        call, reply = self._requests.get()
                        if reply is None:
                            left -= call() is None
                        else:
                            reply.put(call())
            except BaseException:
                settled.abort()
                pool.shutdown(wait=False, cancel_futures=True)
                self._cancel(reply, futures)
                raise
            finally:
                torch.set_num_threads(threads)

    def _cancel(self, reply: Any, futures: Sequence[Any]) -> None:
        """End each lane at its next request, beginning with the one that waits for `reply`."""
        while True:
            if reply is not None:
                reply.put(CancelledError)
            if all(future.done() for future in futures):
                return
            _, reply = self._requests.get()


def _settle(share: int, settled: threading.Barrier) -> None:
    # The first question fixes this thread's setting, which it would otherwise take from the process later.
    torch.get_num_threads()
    torch.set_num_threads(share)
    torch.set_grad_enabled(False)
    settled.wait()


def _as_default(threads: int) -> None:
    (setter := threading.Thread(target=torch.set_num_threads, args=(threads,))).start()
    setter.join()

"""Task parallelism on threads.

For chains of small operations this is faster than splitting each operation among the cores:
Python's overhead in one task overlaps the kernels of another, and no core waits at a barrier.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import torch

# A long task calls this between steps. It raises once another task has failed, or on Ctrl-C.
CancelCheck = Callable[[], None]

# Inside `use_single_threaded_torch`: the number of cores that tasks and SIMD kernels may use.
_reserved_core_count: ContextVar[int | None] = ContextVar("reserved_core_count", default=None)


def get_core_count() -> int:
    """Get the number of cores that the calling thread may use.

    Returns:
        torch's thread count, or the count that was reserved when torch was limited to one thread.
    """
    return _reserved_core_count.get() or torch.get_num_threads()


@contextmanager
def use_single_threaded_torch() -> Iterator[None]:
    """Limit torch to one thread in a `with` block. Tasks and SIMD kernels still use every core.

    torch's rounding depends on how it splits an operation among threads, and long training
    amplifies the difference. With one thread, results do not depend on the core count.

    Yields:
        Nothing.
    """
    thread_count = torch.get_num_threads()
    token = _reserved_core_count.set(get_core_count())
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
        _reserved_core_count.reset(token)


def run_tasks[Task, Result](
    function: Callable[[Task, CancelCheck], Result], tasks: Sequence[Task], device: torch.device
) -> list[Result]:
    """Apply a function to each task: on several threads for a CPU, and sequentially for a GPU.

    Args:
        function: Called with a task and a `CancelCheck`.
        tasks: The tasks.
        device: The device that they compute on.

    Returns:
        The results, in the order of `tasks`.
    """
    cancelled = threading.Event()

    def check_cancelled() -> None:
        if cancelled.is_set():
            raise CancelledError

    thread_count, reserved_count = torch.get_num_threads(), _reserved_core_count.get()
    worker_count = min(get_core_count(), len(tasks)) if device.type == "cpu" else 1
    if worker_count <= 1:
        return [function(task, check_cancelled) for task in tasks]

    def initialize_worker() -> None:
        torch.get_num_threads()  # otherwise the thread's first operation would reset its count
        torch.set_num_threads(max(1, thread_count // worker_count))
        _reserved_core_count.set(reserved_count and max(1, reserved_count // worker_count))

    pool = ThreadPoolExecutor(worker_count, initializer=initialize_worker)
    try:
        return list(pool.map(lambda task: function(task, check_cancelled), tasks))
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)

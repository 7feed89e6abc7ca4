"""Runs one native function on several threads at once.

Where torch's OpenMP runtime is visible, as on Linux, kernels share its thread pool, so the two
never compete for cores. Elsewhere Python threads call the function, which releases the GIL.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

type NativeFunction = Callable[[int], None]

_OMP_PAUSE_HARD = 2


def run_on_threads(function: NativeFunction, argument_address: int, thread_count: int) -> None:
    """Call `function(argument_address)` on `thread_count` threads, including this one."""
    if thread_count == 1:
        function(argument_address)
    elif (openmp := _load_openmp()) is not None:
        openmp.GOMP_parallel(function, argument_address, thread_count, 0)
    else:
        executor = _create_executor(os.getpid())
        futures = [executor.submit(function, argument_address) for _ in range(thread_count - 1)]
        try:
            function(argument_address)
            wait(futures)
        except BaseException:
            # The caller frees the kernel's tensors, so Ctrl-C must also wait for the threads.
            wait(futures)
            raise


@cache
def _load_openmp() -> ctypes.CDLL | None:
    if sys.platform != "linux":
        return None
    library = ctypes.CDLL(None)
    if not hasattr(library, "GOMP_parallel") or not hasattr(library, "omp_pause_resource_all"):
        return None
    library.GOMP_parallel.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 2
    # A forked child would wait forever for pool threads that exist only in its parent.
    os.register_at_fork(before=lambda: library.omp_pause_resource_all(_OMP_PAUSE_HARD))
    return library


@cache
def _create_executor(process_id: int) -> ThreadPoolExecutor:
    """Create one thread pool for each `process_id`, since a fork does not copy threads."""
    return ThreadPoolExecutor(os.cpu_count())

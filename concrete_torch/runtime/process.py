"""Settings for the whole process. The commands apply them; a library import changes nothing."""

import ctypes
import gc
import os
import platform

# The largest block whose release still raises glibc's threshold, which stops at 32 MB.
_MAX_ADAPTIVE_BLOCK_BYTES = 2**25 - 2**16
_MIN_CELLS_TO_TRIM = 10**6


def tune_process() -> None:
    """Shorten OpenMP's spin-wait, and reuse freed memory. Call it before importing torch."""
    # By default an idle OpenMP thread spins for milliseconds, and two jobs on the same cores slow
    # each other a hundredfold. The runtimes read these once, when torch is imported.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "500")
        os.environ.setdefault("KMP_BLOCKTIME", "0")
    # glibc returns large freed blocks to the system, and the next step faults them in again.
    # Freeing a block of this size raises its mmap threshold, so smaller ones are reused. The block
    # is never written to, so it takes no memory.
    bytes(_MAX_ADAPTIVE_BLOCK_BYTES)


def release_freed_memory(cell_count: int) -> None:
    """Return freed heap memory to the operating system. glibc can retain hundreds of MB.

    Args:
        cell_count: The number of cells in the table being processed. Below a million, the call does
            nothing.
    """
    if cell_count < _MIN_CELLS_TO_TRIM:
        return
    gc.collect()  # a split's cache is in a reference cycle with its candidate pools
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

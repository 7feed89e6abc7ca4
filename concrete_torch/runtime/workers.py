"""Running whole jobs in forked processes, which need no import and share no GIL.

A worker returns nothing, and writes its results to disk. The caller reruns any job whose results
are missing, so a job that failed in a worker raises its exception in the calling process.
"""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from threadpoolctl import threadpool_limits

_POLL_SECONDS = 0.2


class CoreAllocation(NamedTuple):
    """How the cores are divided among processes.

    Attributes:
        process_count: The number of processes, including the caller's.
        thread_count: The number of threads in each, or None to leave it unchanged.
    """

    process_count: int = 1
    thread_count: int | None = None  # of each process; None leaves the count unchanged

    @classmethod
    def from_job_count(cls, job_count: int, device: torch.device) -> "CoreAllocation":
        """Divide the cores among jobs, with up to two processes for each core.

        The second process on each core reduces the idle time while the last jobs finish.

        Args:
            job_count: The number of independent jobs.
            device: The device that they compute on.

        Returns:
            The allocation. It is a single process unless the jobs run on a Linux CPU.
        """
        core_count = torch.get_num_threads()
        # CUDA does not survive a fork, and only Linux forks safely.
        if min(job_count, core_count) < 2 or device.type != "cpu" or sys.platform != "linux":
            return cls()
        process_count = min(job_count, 2 * core_count)
        return cls(process_count, max(1, core_count // process_count))

    @contextmanager
    def limit_threads(self) -> Iterator[None]:
        """Apply `thread_count` in a `with` block, so that a job rounds equally in any process.

        Yields:
            Nothing.
        """
        previous_count = torch.get_num_threads()
        if self.thread_count is None:
            yield
            return
        with threadpool_limits(self.thread_count):
            torch.set_num_threads(self.thread_count)
            try:
                yield
            finally:
                torch.set_num_threads(previous_count)


SINGLE_PROCESS = CoreAllocation()


def is_worker() -> bool:
    """Test whether this process was forked by `run_forked_jobs`.

    Returns:
        True in a worker, and false in the parent.
    """
    return multiprocessing.current_process().name == __name__


def run_forked_jobs(
    run_job: Callable[[int], None],
    job_count: int,
    process_count: int,
    on_poll: Callable[[], None] = lambda: None,
) -> None:
    """Run jobs on the calling process and forked workers. Each idle process takes the next job.

    Args:
        run_job: Called with a job's index. The calling process runs job 0. An exception in a worker
            ends that worker, and is not propagated.
        job_count: The number of jobs.
        process_count: The number of processes, including the caller's.
        on_poll: Called periodically after the caller's last job, until the workers exit.
    """
    context = multiprocessing.get_context("fork")
    next_job = context.Value("q", 1)

    def claim_jobs() -> None:
        while True:
            with next_job.get_lock():
                job_index, next_job.value = next_job.value, next_job.value + 1
            if job_index >= job_count:
                return
            run_job(job_index)

    workers = []
    try:
        for _ in range(process_count - 1):
            worker = context.Process(
                target=_run_worker, args=(claim_jobs,), name=__name__, daemon=True
            )
            try:
                # The other threads are idle pools and writers, whose locks no worker takes.
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
                    worker.start()
            except OSError:  # the system's process limit is reached, so use fewer
                break
            workers.append(worker)
        run_job(0)
        claim_jobs()
        for worker in workers:
            while worker.is_alive():
                on_poll()
                worker.join(_POLL_SECONDS)
    finally:
        for worker in workers:
            worker.kill()
            worker.join()


def _run_worker(claim_jobs: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C

    def run_and_exit() -> None:
        try:
            claim_jobs()
        finally:
            os._exit(0)

    # The forking thread would wait forever for OpenMP threads that were not forked with it.
    threading.Thread(target=run_and_exit, daemon=True).start()
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
    os._exit(1)

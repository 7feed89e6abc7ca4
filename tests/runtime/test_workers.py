import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from polling import wait_until

from concrete_torch.runtime.workers import (
    SINGLE_PROCESS,
    CoreAllocation,
    is_worker,
    run_forked_jobs,
)

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks"),
    pytest.mark.usefixtures("two_cores"),
]


@pytest.mark.parametrize(
    ("job_count", "core_count", "device", "expected"),
    [
        (6, 2, "cpu", (4, 1)),
        (3, 2, "cpu", (3, 1)),
        (6, 12, "cpu", (6, 2)),
        (1, 2, "cpu", SINGLE_PROCESS),
        (6, 1, "cpu", SINGLE_PROCESS),
        (6, 2, "cuda", SINGLE_PROCESS),
    ],
)
def test_cores_are_allocated_among_jobs(monkeypatch, job_count, core_count, device, expected):
    monkeypatch.setattr(torch, "get_num_threads", lambda: core_count)
    assert CoreAllocation.from_job_count(job_count, torch.device(device)) == expected


def test_each_job_runs_once_and_workers_can_use_several_threads(tmp_path):
    def run_job(job):
        assert torch.ones(2**22).sum() == 2**22
        (tmp_path / f"{job} {is_worker()}").touch(exist_ok=False)
        wait_until(lambda: len(list(tmp_path.iterdir())) > 1)

    torch.ones(2**22).sum()  # starts OpenMP's threads, which a fork does not copy
    run_forked_jobs(run_job, 7, 3)
    file_names = sorted(path.name for path in tmp_path.iterdir())
    assert [name.split()[0] for name in file_names] == list("0123456")
    assert file_names[:2] == ["0 False", "1 True"]


def test_an_interruption_ends_the_workers(tmp_path):
    def run_job(job):
        if is_worker():
            (tmp_path / str(os.getpid())).touch()
            time.sleep(600)
        wait_until(lambda: any(tmp_path.iterdir()))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_forked_jobs(run_job, 2, 2)
    assert not Path("/proc", next(tmp_path.iterdir()).name).exists()


def test_workers_exit_when_the_parent_is_killed():
    script = (
        "import time; from concrete_torch.runtime.workers import run_forked_jobs\n"
        "run_forked_jobs(lambda job: (print('x', end='', flush=True), time.sleep(600)), 3, 3)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.read(3) == b"xxx"
        parent.kill()
        # The pipe closes only once every process that holds it has exited.
        assert parent.communicate(timeout=60)[0] == b""

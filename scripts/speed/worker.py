"""Runs one side in a separate process, so that no two libraries' thread pools compete."""

import json
import sys
import time
from importlib import import_module

from speed.job import Job, Work


def run_worker(side: str) -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    module = import_module(f"speed.{side}")
    prepared: dict[Job, Work] = {}
    for line in sys.stdin:
        fields, seed = json.loads(line)
        job = Job(**{**fields, "hidden": tuple(fields["hidden"])})
        started = time.perf_counter()
        if job not in prepared:
            prepared[job] = module.prepare_work(job)
        units, rmse = prepared[job](seed)
        print(json.dumps([time.perf_counter() - started, units, rmse]), file=replies, flush=True)


if __name__ == "__main__":
    run_worker(sys.argv[1])

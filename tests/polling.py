"""Waiting for another process in a test."""

import time

_TIMEOUT_SECONDS = 60


def wait_until(condition):
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)

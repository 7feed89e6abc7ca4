"""The speed benchmark's adapters.

A side is one library under test. Each `*_side` module has `prepare_work`, which returns the
function to be timed.
"""

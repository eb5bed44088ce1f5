"""Measurements against this machine's limits and against peers. Not part of the wheel."""

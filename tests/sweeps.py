"""Marking the cases that only `make sweep` runs."""

import pytest


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def seeds(default, in_a_sweep):
    return [*range(default), *map(sweep, range(default, in_a_sweep))]


def some_as_sweeps(names, always):
    return [name if name in always else sweep(name) for name in names]

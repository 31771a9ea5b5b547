"""Spreading the cases of a test over the forms of env."""

import pytest

#: The forms that share a simulator and differ only in how it is reached.
FAMILIES = [
    ["factory", "id"],
    ["env"],
    ["sync", "dummy"],
    ["wrapped sync", "wrapped dummy"],
    ["async", "subproc", "wrapped async"],
]


def in_each_family(name, cases):
    """Parametrise ``form`` and ``name``: every case in each family, whose forms take turns."""
    pairs = [
        (family[turn % len(family)], case) for turn, case in enumerate(cases) for family in FAMILIES
    ]
    return pytest.mark.parametrize(("form", name), pairs)

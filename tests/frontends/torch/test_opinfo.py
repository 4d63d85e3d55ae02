"""A seeded sample of what `make conformance` runs."""

import random

import pytest

from tests.frontends.figures import OPINFO_ENTRIES, OPINFO_RIGHT
from tests.frontends.torch.opinfo import ENTRIES, check_entry, is_expected

SAMPLE = random.Random(0).sample(sorted(ENTRIES), 80)


def test_the_entries_that_may_not_be_refused_are_as_many_as_the_manual_says_are_right():
    """So the loss of any one of them fails `make conformance`."""
    must_be_right = [name for name in ENTRIES if not is_expected(name, "refused")]
    assert (len(must_be_right), len(ENTRIES)) == (OPINFO_RIGHT, OPINFO_ENTRIES)


@pytest.mark.parametrize("name", SAMPLE)
def test_an_entry_is_right_with_dynamic_sizes_or_is_refused_for_a_known_reason(name):
    verdict, detail = check_entry(name, limit=3, dynamic=True)
    assert is_expected(name, verdict), detail

"""A seeded sample of what `make conformance` runs."""

import random

import pytest

from tests.frontends.torch.opinfo import ENTRIES, check_entry, is_expected

SAMPLE = random.Random(0).sample(sorted(ENTRIES), 80)


@pytest.mark.parametrize("name", SAMPLE)
def test_an_entry_is_right_with_dynamic_sizes_or_is_refused_for_a_known_reason(name):
    verdict, detail = check_entry(name, limit=3, dynamic=True)
    assert is_expected(name, verdict), detail

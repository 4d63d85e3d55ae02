"""A module, as public model code is written, trains as its twin in eager does; or capture says why not."""

import inspect
import re
from pathlib import Path

import pytest

from tests.frontends.torch.idioms import parameters, sizes, state  # noqa: F401  (defining the idioms registers them)
from tests.frontends.torch.idioms.twins import IDIOMS, train_beside_twin


@pytest.mark.parametrize(("kind", "thing"), IDIOMS, ids=[kind.__name__ for kind, _ in IDIOMS])
def test_an_idiom_is_right_or_its_cause_and_line_are_named(kind, thing):
    if said := train_beside_twin(kind, may_say=thing is not None):
        assert re.search(thing, said), said
        assert re.search(rf"{Path(inspect.getfile(kind)).name}:\d+", said), said

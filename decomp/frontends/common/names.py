"""Which of our ops a foreign op is.

A table's entry that is one of our ops, or is named after one, needs to say nothing. Any other says it with `means`:

    @onnx_op("Gemm", means=primitives.matmul)

That may be a list, where the op has several results or its settings choose, and is `[]` where the name misleads.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import primitives
from decomp import ops
from primitives.ir.op import Op

Meaning: TypeAlias = Callable[..., Any] | Sequence[Op]

#: The frameworks' habits of naming, and ours. They apply in this order, to a name in lower case.
_HABITS = {
    r"^_?(native_)?": "",
    r"_?\dd(?=_|$)": "",
    r"_with_indices|_forward$": "",
    r"_backward(_data)?$": "_grad",
    r"^convolution": "conv",
}
_BY_LETTERS: dict[str, Op] = {
    name.replace("_", ""): getattr(module, name)
    for module, names in ((primitives, primitives.NAMES), (ops, ops.__all__))
    for name in names
}


def namesakes(foreign_name: str) -> list[Op]:
    """Our op of that name, if there is one: `conv_grad` for `conv2d_grad`, and `leaky_relu` for `LeakyRelu`."""
    name = foreign_name.lower()
    for theirs, ours in _HABITS.items():
        name = re.sub(theirs, ours, name)
    op = _BY_LETTERS.get(name.replace("_", ""))
    return [] if op is None else [op]


def ops_meant(foreign_name: str, meaning: Meaning) -> list[Op]:
    """The ops that an entry stands for. `meaning` is what it declares, or else its function."""
    if isinstance(meaning, Op):
        return [meaning]
    return list(meaning) if isinstance(meaning, Sequence) else namesakes(foreign_name)


def by_our_name(meanings: Iterable[tuple[str, Sequence[Op]]]) -> dict[str, list[str]]:
    """For each of our ops, the foreign names that mean it."""
    found: dict[str, set[str]] = defaultdict(set)
    for foreign_name, meant in meanings:
        for op in meant:
            found[op.name].add(foreign_name)
    return {name: sorted(foreign_names) for name, foreign_names in found.items()}

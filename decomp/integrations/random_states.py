"""Random ops under `checkpoint`, which run again in the backward pass and have to draw the same numbers.

PyTorch wraps such an op so that the forward graph saves its generator's state, and the backward graph restores it.
We save a key in that place: an integer drawn from the graph's seed, which is the seed of that one op in both passes.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from decomp.foreign.torch_internals import random_state_wrappers
from decomp.frontends.torch.randomness import seeded_by

_KEY_COUNT = 2**48


def save_keys_for_states(graph: fx.Graph) -> None:
    saving, restoring = random_state_wrappers()
    states = []
    for node in graph.find_nodes(op="call_function", target=saving):
        node.target = _draw_with_new_key
        states += [user for user in node.users if user.target is operator.getitem and user.args[1] == 0]
    for node in graph.find_nodes(op="call_function", target=restoring):
        node.target = _draw_with_key
        states.append(node.all_input_nodes[0])
    for state in states:
        state.meta["val"] = torch.zeros((), dtype=torch.int64, device="cpu")


def _draw_with_new_key(op: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Tensor, Any]:
    key = torch.randint(_KEY_COUNT, (), device="cpu")
    return key, _draw_with_key(key, op, *args, **kwargs)


def _draw_with_key(key: Any, op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with seeded_by(key):
        return op(*args, **kwargs)

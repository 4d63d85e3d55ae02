"""Which names in an exported program's state are one tensor.

Tied parameters are one object under several names. Two parameters that only share memory are two, with two gradients.
A file keeps the shared memory and loses the objects. What is left there to tell them apart is that PyTorch's graph
reads a tied parameter under one of its names only.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from decomp.foreign.torch_internals import was_read_from_a_file
from decomp.frontends.torch.layout import overlap
from shape_infer import UnsupportedOpError

STORED_KINDS = (InputKind.PARAMETER, InputKind.BUFFER)


def first_names(exported: ExportedProgram) -> dict[str, str]:
    """For each parameter and buffer, the name of the graph's input that holds it."""
    state: dict[Any, Any] = {**exported.state_dict, **exported.constants}
    read = {node.name for node in exported.graph.find_nodes(op="placeholder") if node.users}
    specs = [each for each in exported.graph_signature.input_specs if each.kind in STORED_KINDS]
    is_loaded = was_read_from_a_file(exported)
    sharing: dict[Hashable, list[Any]] = defaultdict(list)
    for spec in specs:
        tensor = state[spec.target]
        by_memory = tensor.numel() and (is_loaded or spec.kind is InputKind.BUFFER)
        sharing[spec.kind, _memory(tensor) if by_memory else id(tensor)].append(spec)

    def owners(group: list[Any]) -> Iterator[tuple[str, str]]:
        in_use = [spec for spec in group if spec.arg.name in read]
        are_several = is_loaded and group[0].kind is InputKind.PARAMETER and len(in_use) > 1
        for spec in group:
            owner = (spec if spec in in_use else in_use[0]) if are_several else group[0]
            yield spec.target, owner.target

    return dict(pair for group in sharing.values() for pair in owners(group))


def _memory(tensor: Tensor) -> Hashable:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), tensor.requires_grad


def refuse_writes_to_shared_memory(stored: Mapping[str, Tensor], written: Iterable[str]) -> None:
    """Each input of a graph has its own elements, so a write to one could not show in another."""
    for name in written:
        for other, tensor in stored.items():
            if other != name and overlap(tensor, stored[name]):
                raise UnsupportedOpError(
                    f"The exported program writes to {name}, which shares memory with {other}. Clone one of them."
                )

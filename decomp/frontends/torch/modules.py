"""Running a module on traced parameters and buffers, and leaving it as it was."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from decomp.foreign.torch_internals import buffer_table, parameter_table


@contextmanager
def substituted(root: nn.Module, substitutes: Mapping[int, Tensor]) -> Iterator[None]:
    """Replace each parameter and buffer by its substitute, which is found by the original's `id`.

    Afterwards every attribute is put back too, since a forward pass may cache what it computed on its module.
    """
    with ExitStack() as undo:
        for module in root.modules():
            attributes = vars(module)
            containers = [value for value in attributes.values() if type(value) in (dict, list)]
            for container in (attributes, *containers):
                undo.callback(_refill, container, container.copy())
            for table in (parameter_table(module), buffer_table(module)):
                for name, tensor in list(table.items()):
                    if id(tensor) in substitutes:
                        undo.callback(table.__setitem__, name, tensor)
                        table[name] = substitutes[id(tensor)]
        yield


def current_buffer(root: nn.Module, name: str) -> Tensor | None:
    """What is now registered as `name`: a forward pass may have assigned another tensor to it."""
    path, _, attribute = name.rpartition(".")
    buffer: Tensor | None = buffer_table(root.get_submodule(path))[attribute]
    return buffer


def _refill(container: Any, contents: Any) -> None:
    if isinstance(container, list):
        container[:] = contents
        return
    for added in container.keys() - contents.keys():
        del container[added]
    container.update(contents)

"""A kernel's arguments. All but the smallest sizes are passed at run time, so that like layers share their code."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from itertools import count

from decomp.codegen.c.text import STORED_AS, comment
from decomp.codegen.loops.expressions import Access, Buffer
from decomp.codegen.loops.indices import Index, flatten
from primitives import Node
from shape_infer import Size, format_shape

_LARGEST_LITERAL = 7
#: A kernel's first sizes say how many items its threads share, and how much work all of those are.
_RESERVED_SIZES = 2


class Arguments:
    def __init__(self, private: Mapping[Buffer, Collection[int]], number_site: Callable[[Node], int]) -> None:
        """A `private` buffer holds just one row for each thread; beside it are the axes that number the rows."""
        self.buffers: dict[Buffer, str] = {}
        self.sizes: list[Size] = []
        self.private = private
        self._number_site = number_site
        self._size_names: dict[Size | Node, str] = {}
        self._counts = Counter[str]()

    def new_name(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem] - 1}"

    def size(self, size: Size) -> str:
        is_literal = isinstance(size, int) and abs(size) <= _LARGEST_LITERAL
        return str(size) if is_literal else self._parameter(size, size)

    def site(self, node: Node) -> str:
        """The number under which a bad index at `node` is reported."""
        return self._parameter(node, self._number_site(node))

    def _parameter(self, key: Size | Node, size: Size) -> str:
        if key not in self._size_names:
            self._size_names[key] = self.new_name("site" if isinstance(key, Node) else "n")
            self.sizes.append(size)
        return self._size_names[key]

    def buffer(self, buffer: Buffer) -> str:
        if buffer not in self.buffers:
            self.buffers[buffer] = self.new_name("row" if buffer in self.private else "b")
        return self.buffers[buffer]

    def address(self, access: Access) -> Index:
        if access.buffer not in self.private:
            return access.address
        kept = [axis for axis in range(len(access.indices)) if axis not in self.private[access.buffer]]
        return flatten([access.indices[axis] for axis in kept], [access.buffer.shape[axis] for axis in kept])

    def declarations(self, written: set[Buffer], used: set[str]) -> list[tuple[str, str]]:
        """The declaration of each `used` name, and a comment on what it is in this use of the kernel."""
        lines = {}
        for at, (buffer, name) in enumerate(self.buffers.items()):
            type = f"{'' if buffer in written else 'const '}{STORED_AS[buffer.dtype]} *const"
            source = f"pd_own_row(call, {at}, thread)" if buffer in self.private else f"call->buffers[{at}].data"
            lines[name] = f"{type} {name} = {source};", comment(f"{buffer.dtype}{format_shape(buffer.shape)}")
        for at, name, size in zip(count(_RESERVED_SIZES), self._size_names.values(), self.sizes):
            lines[name] = f"const i64 {name} = call->sizes[{at}];", comment(str(size))
        return [line for name, line in lines.items() if name in used]

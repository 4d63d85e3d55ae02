"""`len`, `int`, `max`, `math.sqrt` and their kin, in forms that leave a size symbolic.

Python's own can only return plain numbers. Once a module's code is seen to call one of them beside a size, the program
is run again with these among that module's globals.
"""

import builtins
import dis
import functools
import linecache
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import torch

from decomp.frontends.torch.sizes.symbolic import FloatNode

Namespace = dict[str, Any]
_NUMBERS = (torch.SymInt, torch.SymFloat)
_DTYPES = {int: torch.int64, float: torch.float64}
_TYPE_TEST = re.compile(r"\btype\(.*\)\s*(is|==|!=|in|not in)\W.*\b(int|float)\b|\bissubclass\(type\(")


def _on_sizes(plain: Callable[..., Any], symbolic: Callable[..., Any]) -> Callable[..., Any]:
    def either(*args: Any, **kwargs: Any) -> Any:
        is_symbolic = not kwargs and any(isinstance(each, _NUMBERS) for each in args)
        return symbolic(*args) if is_symbolic else plain(*args, **kwargs)

    return either


def _on_elements(dtype: torch.dtype, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which takes a tensor's one element as a symbolic number."""

    def on_numbers(*args: Any, **kwargs: Any) -> Any:
        return function(*(x.detach().to(dtype).item() if isinstance(x, torch.Tensor) else x for x in args), **kwargs)

    return on_numbers


def _stand_in_type(plain: type, its_symbol: type, convert: Callable[..., Any]) -> type:
    """A class that also passes for `plain` in `isinstance` and `==`."""
    call = _on_sizes(plain, convert)
    methods = {
        "__call__": staticmethod(_on_elements(_DTYPES[plain], call) if plain in _DTYPES else call),
        "__instancecheck__": lambda _, thing: isinstance(thing, (plain, its_symbol)),
        "__subclasscheck__": lambda _, kind: issubclass(kind, plain),
        "__eq__": lambda cls, other: other is cls or other is plain,
        "__hash__": lambda _: hash(plain),
        "__getattr__": lambda _, name: getattr(plain, name),
    }
    return type("StandIn", (type,), methods)(plain.__name__, (), {})  # type: ignore[no-any-return]


def _plain_type(thing: Any) -> type:
    return thing.node.pytype if isinstance(thing, _NUMBERS) else type(thing)


def _type_for(namespace: Namespace) -> type:
    """`type`, by which a size is whatever `int` means among these globals."""

    def type_of(*args: Any, **kwargs: Any) -> Any:
        kind = _plain_type(args[0]) if len(args) == 1 else type(*args, **kwargs)
        return namespace.get(kind.__name__, kind) if kind in (int, float) else kind

    stand_in = _stand_in_type(type, type, type_of)
    type(stand_in).__call__ = staticmethod(type_of)  # type: ignore[method-assign]
    return stand_in


def _extreme(plain: Callable[..., Any], of_two: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        numbers = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
        # Of an int and a float, Python returns the winner's type, which only a branch can tell.
        if not kwargs and {*map(_plain_type, numbers)} in ({int}, {float}) and len(numbers) > 1:
            is_symbolic = any(isinstance(each, _NUMBERS) for each in numbers)
            return functools.reduce(of_two, numbers) if is_symbolic else plain(*args)
        return plain(*args, **kwargs)

    return extreme


class SizeRange:
    """A `range` up to a size. A subscript takes it as it is, and a loop makes it a plain one."""

    def __init__(self, *limits: Any) -> None:
        self.limits = limits

    def __iter__(self) -> Iterator[int]:
        return iter(range(*self.limits))


def _log(number: Any, base: Any = None) -> Any:
    if base is not None:
        return MATH["log"](number) / MATH["log"](base)
    return _applied("log", number)


def _applied(operation: str, number: Any) -> Any:
    node = torch.sym_float(number).node
    return torch.SymFloat(FloatNode(node.guards, operation, (node,), None))


MATH = {
    "sqrt": _on_sizes(math.sqrt, lambda number: torch.sym_sqrt(torch.sym_float(number))),
    "pow": _on_sizes(math.pow, lambda base, power: torch.sym_float(base) ** power),
    "log": _on_sizes(math.log, _log),
    **{name: _on_sizes(getattr(math, name), functools.partial(_applied, name)) for name in ("exp", "sin", "cos")},
}
MATH = {name: _on_elements(torch.float64, function) for name, function in MATH.items()}
_STAND_INS: dict[int, Any] = {
    id(len): lambda thing: thing.shape[0] if isinstance(thing, torch.Tensor) and thing.dim() else len(thing),
    id(int): _stand_in_type(int, torch.SymInt, torch.sym_int),
    id(float): _stand_in_type(float, torch.SymFloat, torch.sym_float),
    id(range): _stand_in_type(range, SizeRange, SizeRange),
    id(min): _extreme(min, torch.sym_min),
    id(max): _extreme(max, torch.sym_max),
    id(math): SimpleNamespace(**vars(math) | MATH),
    **{id(getattr(math, name)): function for name, function in MATH.items()},
}


def _stand_ins_for(names: Iterable[str], namespace: Namespace) -> dict[str, Any]:
    found = {name: id(namespace.get(name, getattr(builtins, name, None))) for name in names}
    return {name: _STAND_INS[original] for name, original in found.items() if original in _STAND_INS}


@functools.lru_cache(maxsize=1024)
def _globals_read(code: CodeType, line: int) -> frozenset[str]:
    loads = (each for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    return frozenset(each.argval for each in loads if each.positions and each.positions.lineno == line)


@functools.lru_cache(maxsize=4096)
def _may_ask_for_a_type(code: CodeType) -> bool:
    """Whether a function, or any other in its file, may compare a `type` with `int` or `float`."""
    lines = linecache.getlines(code.co_filename)
    if not lines:
        return "type" in code.co_names and not {"int", "float"}.isdisjoint(code.co_names)
    return any(_TYPE_TEST.search(line) for line in lines if "type(" in line)


def _with_callees(code: CodeType, namespace: Namespace) -> list[tuple[CodeType, Namespace]]:
    named = (namespace.get(name) for name in code.co_names)
    return [(code, namespace), *((each.__code__, each.__globals__) for each in named if isinstance(each, FunctionType))]


class StandIns:
    """The globals to replace, in the modules that need it."""

    def __init__(self, replaced: Iterable[tuple[Namespace, str, Any]] = ()) -> None:
        self._replaced = {(id(namespace), name): (namespace, name, new) for namespace, name, new in replaced}

    def extended(self, lines: Mapping[tuple[CodeType, int], Namespace]) -> "StandIns | None":
        """These, and those that the given lines would use. None if that adds nothing."""
        wanted = [
            (namespace, name, new)
            for line, namespace in lines.items()
            for name, new in _stand_ins_for(_globals_read(*line), namespace).items()
        ]
        return self._with(wanted)

    def with_type(self, size_readers: Mapping[CodeType, Namespace]) -> "StandIns | None":
        """Likewise for `type(size) is int`, which a size never hears of: code that reads sizes is searched."""
        near = (each for reader in size_readers.items() for each in _with_callees(*reader))
        asking = (namespace for code, namespace in near if _may_ask_for_a_type(code))
        return self._with([(each, "type", _type_for(each)) for each in asking if "type" not in each])

    def _with(self, wanted: Iterable[tuple[Namespace, str, Any]]) -> "StandIns | None":
        more = StandIns([*self._replaced.values(), *wanted])
        return more if len(more._replaced) > len(self._replaced) else None

    @contextmanager
    def in_place(self) -> Iterator[None]:
        with ExitStack() as undo:
            for namespace, name, new in self._replaced.values():
                if name in namespace:
                    undo.callback(namespace.__setitem__, name, namespace[name])
                else:
                    undo.callback(namespace.pop, name, None)
                namespace[name] = new
            yield

"""Reading a target from a TOML file."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, TypeAlias

from decomp.decomposition.registry import find_op
from decomp.decomposition.toml import TomlFile
from decomp.rewrite.matching import has_attribute
from decomp.rewrite.rules import Rule
from decomp.support.paths import PathLike
from primitives import DType, Node
from primitives.ir.attributes import freeze
from shape_infer import DecompError
from shape_infer.errors import did_you_mean

_KEYS = ("name", "extends", "ops", "without", "dtypes", "when")
_LIMITS = ("dtypes", "ranks", "static")


Test: TypeAlias = Callable[[Node], bool]


class Description(NamedTuple):
    """The arguments of a `Target`."""

    name: str
    ops: frozenset[str]
    when: Mapping[str, Test]
    rules: tuple[Rule, ...]


def read_target(path: PathLike, find_base: Callable[[str], Any]) -> Description:
    """`find_base` gives the target that the file `extends`."""
    return _Reader(TomlFile(path)).description(find_base)


@dataclass(frozen=True)
class _Limits:
    """What a node of an op has to satisfy. None allows anything."""

    inherited: Test | None
    dtypes: Sequence[DType] | None
    ranks: Sequence[int] | None = None
    static: bool = False
    attributes: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def __call__(self, node: Node) -> bool:
        tensors = (*node.operands, *node.results)
        # Only floats are limited where only floats are listed: masks and indices are needed by any backend.
        limited = [x for x in tensors if x.dtype.is_float or not all(each.is_float for each in self.dtypes or ())]
        return (
            (self.inherited is None or self.inherited(node))
            and (self.dtypes is None or all(x.dtype in self.dtypes for x in limited))
            and (self.ranks is None or tensors[0].ndim in self.ranks)
            and (not self.static or all(isinstance(size, int) for x in tensors for size in x.shape))
            and all(_is_among(node, name, choices) for name, choices in self.attributes.items())
        )


def _is_among(node: Node, name: str, choices: Sequence[Any]) -> bool:
    """Whether an attribute is one of `choices`, as a whole or on each axis."""

    def is_made_of_choices(value: Any) -> bool:
        return bool(value) and all(map(is_made_of_choices, value)) if isinstance(value, tuple) else value in choices

    return is_made_of_choices(node.attrs[name]) or any(has_attribute(node, name, each) for each in choices)


class _Reader:
    def __init__(self, file: TomlFile) -> None:
        self._file = file

    def description(self, find_base: Callable[[str], Any]) -> Description:
        table = self._file.parse()
        self._check_keys(table, _KEYS)
        name = self._one(table.get("name", self._file.path.stem), str, "name")
        if "extends" in table:
            base = self._look_up(find_base, self._one(table["extends"], str, "extends"), "extends")
        elif "ops" in table:
            base = Description(name, frozenset(), {}, ())
        else:
            self._fail('A target needs ops = ["add", ...], or extends = "primitives".')
        ops = (base.ops | self._ops(table, "ops")) - self._ops(table, "without")
        dtypes = self._dtypes(table)
        when = {op: test for op, test in base.when.items() if op in ops}
        inherited = dict(when)
        if dtypes is not None:
            when |= {op: _Limits(inherited.get(op), dtypes) for op in ops - {"cast"}}
        for op, limits in self._one(table.get("when", {}), dict, "when").items():
            if self._look_up(find_op, op, "when").name not in ops:
                self._fail(f"{op} is not among the target's ops. Add it to ops.", "when", op)
            when[op] = self._limits(op, self._one(limits, dict, "when", op), inherited.get(op), dtypes)
        return Description(name, ops, when, base.rules)

    def _limits(self, op: str, table: dict[str, Any], inherited: Test | None, dtypes: list[DType] | None) -> _Limits:
        path = "when", op
        attribute_names = [name for name in find_op(op).attribute_names if op != "constant"]
        self._check_keys(table, [*_LIMITS, *attribute_names], *path)
        return _Limits(
            inherited,
            self._dtypes(table, *path) if "dtypes" in table else dtypes,
            self._several(table["ranks"], int, *path, "ranks") if "ranks" in table else None,
            self._one(table.get("static", False), bool, *path, "static"),
            {name: self._choices(table[name], *path, name) for name in attribute_names if name in table},
        )

    def _ops(self, table: dict[str, Any], key: str) -> set[str]:
        return {self._look_up(find_op, name, key).name for name in self._names(table.get(key, []), key)}

    def _names(self, given: Any, *path: str) -> list[str]:
        """A list of names, or several in one string."""
        return [name for text in self._several(given, str, *path) for name in text.replace(",", " ").split()]

    def _dtypes(self, table: dict[str, Any], *path: str) -> list[DType] | None:
        if "dtypes" not in table:
            return None
        names = self._names(table["dtypes"], *path, "dtypes")
        if not names:
            self._fail('dtypes should list at least one, as in dtypes = ["f32"].', *path, "dtypes")
        return [self._look_up(DType.of, name, *path, "dtypes") for name in names]

    def _choices(self, given: Any, *path: str) -> Sequence[Any]:
        try:
            choices: Sequence[Any] = freeze(given if isinstance(given, list) else [given])
        except (DecompError, RecursionError):
            self._fail(f"{path[-1]} should list the values that are accepted.", *path)
        return choices

    def _look_up(self, find: Any, name: str, *path: str) -> Any:
        try:
            return find(name)
        except DecompError as error:
            self._fail(str(error), *path, name)

    def _several(self, given: Any, kind: type, *path: str) -> list[Any]:
        return [self._one(each, kind, *path) for each in (given if isinstance(given, list) else [given])]

    def _one(self, given: Any, kind: type, *path: str) -> Any:
        if type(given) is not kind:
            wanted = {str: "text in quotes", int: "whole numbers", bool: "true or false", dict: "a table"}[kind]
            self._fail(f"{path[-1]} should hold {wanted}, but has {str(given)[:60]}.", *path)
        return given

    def _check_keys(self, table: Iterable[str], known: Sequence[str], *path: str) -> None:
        for key in table:
            if key not in known:
                advice = did_you_mean(key, known, or_list=True)
                if path and key in _KEYS:
                    advice = f" Move {key} above the first [when] heading."
                self._fail(f"There is no setting called {key}.{advice}", *path, key)

    def _fail(self, message: str, *path: str) -> NoReturn:
        raise self._file.error(message, *path) from None

"""Reading a target from a TOML file."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeAlias

from decomp.decomposition.limits.limits import NO_LIMITS, Limits
from decomp.decomposition.registry import QUALIFIED_PRIMITIVES, find_op, find_ops
from decomp.decomposition.toml import TomlFile
from decomp.rewrite.matching import has_attribute
from decomp.rewrite.rules import Rule
from decomp.support.paths import PathLike
from primitives import DType, Node, cast, constant
from primitives.ir.attributes import freeze
from primitives.ir.op import Op
from shape_infer import DecompError
from shape_infer.errors import did_you_mean

_KEYS = ("name", "extends", "ops", "without", "dtypes", "static", "when", *Limits._fields)
_LIMITS = ("dtypes", "ranks", "static")


Test: TypeAlias = Callable[[Node], bool]


class Description(NamedTuple):
    """The arguments of a `Target`."""

    name: str
    ops: Sequence[Op]
    when: Mapping[Op, Test]
    rules: tuple[Rule, ...]
    limits: Limits


def read_target(path: PathLike, find_base: Callable[[str], Any]) -> Description:
    """`find_base` gives the target that the file `extends`."""
    return _Reader(TomlFile(path)).description(find_base)


@dataclass(frozen=True)
class OpLimits:
    """What a node of an op has to satisfy. None allows anything."""

    inherited: Test | None
    dtypes: Sequence[DType] | None
    ranks: Sequence[int] | None = None
    static: bool = False
    attributes: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def __call__(self, node: Node) -> bool:
        return not self.broken_by(node)

    def broken_by(self, node: Node) -> list[str]:
        """The settings that the node breaks, by their names in the file."""
        tensors = (*node.operands, *node.results)
        # Only floats are limited where only floats are listed: masks and indices are needed by any backend.
        lists_only_floats = all(dtype.is_float for dtype in self.dtypes or ())
        limited = [x for x in tensors if x.dtype.is_float or not lists_only_floats]
        is_met = {
            "extends": self.inherited is None or self.inherited(node),
            "dtypes": self.dtypes is None or all(x.dtype in self.dtypes for x in limited),
            "ranks": self.ranks is None or tensors[0].ndim in self.ranks,
            "static": not self.static or all(isinstance(size, int) for x in tensors for size in x.shape),
            **{name: _is_among(node, name, choices) for name, choices in self.attributes.items()},
        }
        return [f"when.{node.op.name}.{name}" for name, met in is_met.items() if not met]


def _is_among(node: Node, name: str, choices: Sequence[Any]) -> bool:
    """Whether an attribute is one of `choices`, as a whole or on each axis."""

    def is_made_of_choices(value: Any) -> bool:
        if isinstance(value, tuple):
            return bool(value) and all(map(is_made_of_choices, value))
        return value in choices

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
            ops, rules, limits = dict(base.members), base.rules, base.limits
            inherited = {find_op(op, ops).qualified_name: test for op, test in base.when.items()}
        elif "ops" in table:
            ops, rules, limits, inherited = {}, (), NO_LIMITS, {}
        else:
            self._fail('A target needs ops = ["add", ...], or extends = "primitives".')
        for setting in table.keys() & Limits._fields:
            try:
                limits = limits.with_setting(setting, table[setting])
            except DecompError as error:
                self._fail(str(error), setting)
        ops |= self._ops(table, "ops", among=QUALIFIED_PRIMITIVES)
        removed = self._ops(table, "without", among=ops)
        ops = {key: op for key, op in ops.items() if key not in removed}
        dtypes = self._dtypes(table)
        when = {op: inherited[key] for key, op in ops.items() if key in inherited}
        static = self._one(table.get("static", False), bool, "static")
        general = {
            key: OpLimits(inherited.get(key), None if op is cast else dtypes, static=static) for key, op in ops.items()
        }
        if dtypes is not None or static:
            when |= {op: general[key] for key, op in ops.items()}
        for written, given in self._one(table.get("when", {}), dict, "when").items():
            key = self._look_up(partial(find_op, among=ops), written, "when").qualified_name
            if key not in ops:
                self._fail(f"{written} is not among the target's ops. Add it to ops.", "when", written)
            when[ops[key]] = self._limits(ops[key], given, general[key], "when", written)
        return Description(name, list(ops.values()), when, rules, limits)

    def _limits(self, op: Op, given: Any, general: OpLimits, *path: str) -> OpLimits:
        table = self._one(given, dict, *path)
        attribute_names = () if op is constant else op.attribute_names
        self._check_keys(table, [*_LIMITS, *attribute_names], *path)
        return OpLimits(
            general.inherited,
            self._dtypes(table, *path) if "dtypes" in table else general.dtypes,
            self._several(table["ranks"], int, *path, "ranks") if "ranks" in table else None,
            self._one(table.get("static", general.static), bool, *path, "static"),
            {name: self._choices(table[name], *path, name) for name in attribute_names if name in table},
        )

    def _ops(self, table: dict[str, Any], key: str, among: Container[str] = ()) -> dict[str, Op]:
        names = self._names(table.get(key, []), key)
        return find_ops(self._look_up(partial(find_op, among=among), name, key) for name in names)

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

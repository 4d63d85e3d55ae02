"""The public surface, a line for each name, signature and flag.

At a release, add it to this folder: `python -m tests.released.surface > tests/released/<commit>.txt`.
"""

import importlib
import inspect
from importlib import metadata

import click

import decomp
from decomp.cli import COMMANDS, main

#: Their `__all__` is public.
PACKAGES = ("decomp", "decomp.ops", "decomp.integrations", "decomp.testing", "primitives", "shape_infer")
#: What the manual and the examples import from elsewhere.
ELSEWHERE = {
    "decomp.demo": ("training_step", "random_batch", "descend", "LEARNING_RATE"),
    "decomp.spec": ("checked",),
    "primitives.checks": ("known", "require"),
}
OPERATORS = {f"__{side}{name}__" for side in ("", "r") for name in ("add", "sub", "mul", "truediv", "floordiv", "mod")}
OPERATORS |= {f"__{name}__" for name in ("pow", "rpow", "matmul", "neg", "abs", "and", "or", "xor", "invert")}
OPERATORS |= {"__call__", "__getitem__"}


def spelled(name, thing):
    """`name(parameters)` for what can be called, with no annotation; else the name."""
    is_ours = getattr(thing, "__module__", "").startswith(PACKAGES)
    # A node is made only by a builder, an error takes any arguments, and a dtype is one of its members.
    if not (is_ours and callable(thing)) or name.endswith((".Node", "Error", "Warning", ".DType")):
        return name
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(thing).parameters.values()]
    return f"{name}{inspect.Signature(parameters)}"


def members(name, kind, instance=None):
    inherited = {each for base in kind.__mro__ if not base.__module__.startswith(PACKAGES) for each in dir(base)}
    for member in sorted({*dir(kind), *getattr(instance, "__dict__", ())}):
        if member not in inherited and (member in OPERATORS or not member.startswith("_")):
            yield spelled(f"{name}.{member}", getattr(kind, member, None))


def python_surface():
    graph = decomp.trace(lambda x: x + x, x="f32[2]")
    instances = {decomp.Graph: graph, decomp.Target: decomp.Target("npu", ["add"])}
    names = {package: importlib.import_module(package).__all__ for package in PACKAGES} | ELSEWHERE
    for module, offered in names.items():
        for name in sorted(offered):
            thing = getattr(importlib.import_module(module), name)
            yield spelled(f"{module}.{name}", thing)
            if inspect.isclass(thing):
                yield from members(f"{module}.{name}", thing, instances.get(thing))
    report = decomp.verify(graph, backend="numpy")
    returned = {"compiled": decomp.compile(graph, "numpy"), "report": report, "check": report.checks[0]}
    for name, instance in returned.items():
        yield from members(name, type(instance), instance)


def command_line_surface():
    for name in (None, *COMMANDS):
        command, prefix = (main, "$ decomp") if name is None else (main.get_command(None, name), f"$ decomp {name}")
        yield prefix
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        yield from (f"{prefix} argument {at}: {each.name}" for at, each in enumerate(arguments))
        for option in (each for each in command.params if isinstance(each, click.Option)):
            for flag in (*option.opts, *option.secondary_opts):
                yield f"{prefix} {flag}{'' if option.is_flag else ' VALUE'}"
                yield from (f"{prefix} {flag} {choice}" for choice in getattr(option.type, "choices", ()))


def surface():
    entry_points = [
        f"$ entry point {each.group} {each.name}" for each in metadata.distribution("primdecomp").entry_points
    ]
    return [*python_surface(), *command_line_surface(), *sorted(entry_points)]


if __name__ == "__main__":
    print("\n".join(surface()))

"""A program and those nested in it, as the tables of `include/program.h`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from decomp.codegen.c.programs import Phase, Program
from decomp.codegen.c.sizes import size_table
from decomp.codegen.c.text import comment, table
from primitives.ir.op import Trait

_Definition = Sequence[str]


def program_tables(
    program: Program,
    size_names: Sequence[str],
    linkage: str,
    *,
    has_contractions: bool,
    has_control: bool,
    direct_sums: bool,
) -> str:
    """The definition of `pd_graph`, after all that it points to."""
    if has_control:
        parts, fields = _with_control(program, "", size_names)
    else:
        parts = [size_table("pd_graph_sizes", program.sizes, size_names), *_arrays(program, "")]
        fields = [".sizes = &pd_graph_sizes,", *_fields(program, "")]
    fields.append(f".scratch_bytes = {'PD_CONTRACT_SCRATCH' if has_contractions else 0},")
    if has_contractions and direct_sums:
        fields.append(".wants_direct_sums = 1,")
    parts.append(_structure(f"{linkage}const pd_program pd_graph", fields))
    return "\n\n".join("\n".join(lines) for lines in parts) + "\n"


def _with_control(program: Program, prefix: str, size_names: Sequence[str]) -> tuple[list[_Definition], list[str]]:
    """The definitions that a program needs, and its fields."""
    parts: list[_Definition] = []
    numbers = {buffer: number for number, buffer in enumerate(program.temporaries)}
    nested, phases = [], []
    for number, (inner, start) in enumerate(program.nested):
        name = f"{prefix}nested{number}"
        needed, fields = _with_control(inner, f"{name}_", size_names)
        parts += [*needed, _structure(f"static const pd_program {name}", fields)]
        nested.append(f"{{&{name}, {numbers[start]}}},")
    for number, phase in enumerate(program.phases):
        name = f"{prefix}sizes{number}"
        sizes = program.sizes[phase.sizes.start : phase.sizes.stop]
        parts.append(size_table(name, sizes, size_names, may_overflow=phase.node is not None))
        phases.append(_phase(phase, name, size_names))
    parts += [table(f"pd_phase {prefix}phases", phases), *_arrays(program, prefix)]
    fields = [f".phases = {prefix}phases, .phase_count = {len(phases)}, .size_count = {len(program.sizes)},"]
    if nested:
        parts.append(table(f"pd_nested {prefix}nested", nested))
        fields.append(f".nested = {prefix}nested, .nested_count = {len(nested)},")
    return parts, [*fields, *_fields(program, prefix)]


def _phase(phase: Phase, sizes: str, size_names: Sequence[str]) -> str:
    node = phase.node
    name = size_names.index(node.attrs["name"]) if node and node.op.has(Trait.DEFINING) else -1
    return f"{{&{sizes}, {phase.sizes.start}, {len(phase.requirements)}, {phase.temporary_end}, {name}, {phase.site}}},"


def _arrays(program: Program, prefix: str) -> Iterator[_Definition]:
    temporaries = [
        f"{{{program.slots[elements]}, {element_bytes}, {int(is_per_thread)}, {born}, {dies}}},"
        for elements, element_bytes, is_per_thread, born, dies in program.temporaries.values()
    ]
    firsts = accumulate((len(entry.operands) for entry in program.entries), initial=0)
    steps = [
        f"{{{kind}, {function}, {first}, {buffer_count}, {len(operands) - buffer_count}}}, {comment(note)}"
        for first, (kind, function, operands, buffer_count, note) in zip(firsts, program.entries)
    ]
    rows = [", ".join(map(str, entry.operands)) + "," for entry in program.entries if entry.operands]
    yield table(f"pd_temporary {prefix}temporaries", temporaries or ["{0}"])
    yield table(f"pd_step {prefix}steps", steps or ["{0}"])
    yield table(f"i32 {prefix}operands", rows)


def _fields(program: Program, prefix: str) -> list[str]:
    return [
        f".external_count = {program.external_count},",
        f".temporaries = {prefix}temporaries, .temporary_count = {len(program.temporaries)},",
        f".steps = {prefix}steps, .step_count = {len(program.entries)}, .first_update = {program.first_update},",
        f".operands = {prefix}operands,",
    ]


def _structure(declaration: str, fields: Iterable[str]) -> _Definition:
    return [f"{declaration} = {{", *(f"    {field}" for field in fields), "};"]

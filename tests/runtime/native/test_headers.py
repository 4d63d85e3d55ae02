"""What is written both in Python and in the headers agrees, as the C compiler sees it."""

import ctypes

import pytest

from decomp.codegen import headers
from decomp.codegen.loops.contractions import Role
from decomp.runtime.native import executable
from decomp.runtime.native.sessions import Fault, SessionFields
from decomp.runtime.native.toolchain import INCLUDE
from tests.runtime.native.support import run
from tests.runtime.native.test_builds import FLAGS, x86_only

#: The fields that C keeps in a struct of their own.
FAULT_FIELDS = {"fault": "fault.kind", "site": "fault.site", "index": "fault.index", "limit": "fault.limit"}


def claims():
    yield f"PD_ALIGNMENT == {headers.ALIGNMENT}"
    yield f"PD_CONTRACT_SCRATCH == {headers.CONTRACTION_SCRATCH}"
    yield f"PD_CONTRACT_MAX_LOOPS == {headers.MAX_CONTRACTION_LOOPS}"
    yield f"{headers.PANEL_COLUMNS} % (PDC_PANEL_VECTORS * PDC_VECTOR_BYTES / sizeof(f32)) == 0"
    yield f"2 * sizeof(pd_entry) == {headers.SORT_WORDS_PER_ELEMENT} * sizeof(i64)"
    yield f"PD_TILE_SIDE == {headers.TILE_SIDE}"
    for role in Role:
        yield f"PD_{role.name} == {role.value}"
    for fault in Fault:
        yield f"PD_{'NO' if fault is Fault.NONE else fault.name}_FAULT == {fault.value}"
    for status in ("DONE", "OTHER_INPUTS", "FAULTED", "INTERRUPTED"):
        yield f"PD_{status} == {getattr(executable, '_' + status)}"
    yield f"sizeof(pd_session) == {ctypes.sizeof(SessionFields)}"
    for name, _ in SessionFields._fields_:
        yield f"offsetof(pd_session, {FAULT_FIELDS.get(name, name)}) == {getattr(SessionFields, name).offset}"


@pytest.mark.parametrize("instructions", ["native", pytest.param("avx512", marks=x86_only)])
def test_each_shared_number_and_field_is_the_headers(instructions):
    lines = ['#include "runtime.c"', '#include "contract_machine.h"']
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims()]
    run("cc", *FLAGS[instructions].split(), f"-I{INCLUDE}", "-fsyntax-only", "-x", "c", "-", input="\n".join(lines))

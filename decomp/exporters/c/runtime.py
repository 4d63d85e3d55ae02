"""The native backend's fixed C, as one text that includes only the system's headers."""

import re

from decomp.codegen.c.graph_code import GraphCode
from decomp.runtime.native.toolchain import INCLUDE

_INCLUSION = re.compile(r'^#include "(.+)".*\n', re.MULTILINE)
_GUARD = re.compile(r"^#ifndef (\w+_H)\n#define \1\n", re.MULTILINE)


def runtime_for(code: GraphCode) -> str:
    """All that `code` needs, private to the file and on one thread."""
    kinds = " | ".join(f"1 << {kind}" for kind in sorted(code.library_kinds))
    switches = ["PD_API static", "PD_KERNEL static", "PD_SERIAL", f"PD_LIBRARY_STEPS ({kinds or 0})"]
    headers = ["maths.h", "runner.h"]
    pasted: set[str] = set()
    if code.has_contractions:
        headers.append("contract_impl.h")
    else:
        switches.append("PD_NO_CONTRACTIONS")
        pasted.add("contract.h")
    return "".join([*(f"#define {switch}\n" for switch in switches), *(_paste(name, pasted) for name in headers)])


def _paste(name: str, pasted: set[str]) -> str:
    """A header with no guard is a template, and is pasted for each use."""
    if name in pasted:
        return ""
    text = (INCLUDE / name).read_text("utf-8")
    if _GUARD.search(text):
        pasted.add(name)
    return f"\n/* ---- {name} ---- */\n" + _INCLUSION.sub(lambda inclusion: _paste(inclusion[1], pasted), text)

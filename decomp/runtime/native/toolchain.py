"""Finding the C compiler, and building shared libraries with it through the cache."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

from decomp.runtime.machine import processor_identity, usable_cores
from decomp.runtime.native.cache import building, cache_folder, is_whole, temporary_folder
from shape_infer import DecompError

INCLUDE = Path(__file__).parent / "include"
#: With no contraction of a*b + c, a value has the same bits in every kernel that recomputes it.
_FLAGS = (
    "-std=gnu11",
    "-O2",
    "-fPIC",
    "-pipe",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fwrapv",
)
_X86_FLAGS = ("-march=native", "-mprefer-vector-width=512")


class CompilerError(DecompError):
    """There is no C compiler, or it does not work."""


class Toolchain(NamedTuple):
    command: tuple[str, ...]

    @staticmethod
    def find() -> "Toolchain":
        """`$CC`, or the first of cc, gcc and clang. `$DECOMP_CFLAGS` replaces the flags that choose the processor."""
        try:
            chosen, machine = (shlex.split(os.environ.get(name, "")) for name in ("CC", "DECOMP_CFLAGS"))
        except ValueError as error:
            raise CompilerError(f"CC or DECOMP_CFLAGS cannot be read: {error}.") from None
        names = chosen[:1] or ["cc", "gcc", "clang"]
        path = next(filter(None, map(shutil.which, names)), None)
        if path is None or os.name != "posix":
            raise CompilerError(f"There is no C compiler: {' or '.join(names)} is not installed. Set CC to one.")
        if not machine and platform.machine() in ("x86_64", "AMD64"):
            machine = list(_X86_FLAGS)
        return Toolchain((os.path.abspath(path), *chosen[1:], *_FLAGS, *machine))

    def load(self, sources: Sequence[str]) -> ctypes.CDLL:
        """The library that these translation units link to, built unless the cache has it."""
        name = f"{self._key(sources)}.so"
        try:
            return self._load_from(cache_folder() / name, sources)
        except OSError:  # the cache is read-only, full, or on a disk that runs nothing
            try:
                return self._load_from(temporary_folder(os.getpid()) / name, sources)
            except OSError as error:
                raise CompilerError(f"Native code cannot be built or loaded: {error}.") from None

    def _key(self, sources: Sequence[str]) -> str:
        compiler = os.stat(self.command[0])
        parts = self.command, compiler.st_size, compiler.st_mtime_ns, processor_identity(), _headers_digest(), sources
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:40]

    def _load_from(self, library: Path, sources: Sequence[str]) -> ctypes.CDLL:
        if not is_whole(library):
            with building(library) as draft:
                self._build(sources, draft)
        return ctypes.CDLL(str(library))

    def _build(self, sources: Sequence[str], library: Path) -> None:
        units = [library.with_name(f"unit{number}.c") for number in range(len(sources))]
        for unit, source in zip(units, sources):
            unit.write_text(source, encoding="utf-8")
        if len(units) > 1:
            with ThreadPoolExecutor(usable_cores()) as pool:
                list(pool.map(lambda unit: self._run("-c", unit, "-o", unit.with_suffix(".o")), units))
            units = [unit.with_suffix(".o") for unit in units]
        self._run("-shared", *units, "-o", library, "-lm", "-pthread")

    def _run(self, *arguments: str | Path) -> None:
        command = [*self.command, "-I", INCLUDE, *arguments]
        finished = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if finished.returncode:
            complaint = finished.stderr.strip()[:2000] or f"exit status {finished.returncode}"
            raise CompilerError(f"The C compiler {self.command[0]} failed: {complaint}")


@cache
def _headers_digest() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(INCLUDE.glob("*.[ch]")))).hexdigest()

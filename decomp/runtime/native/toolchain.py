"""Finding the C compiler, building shared libraries with it, and loading them."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from decomp.runtime.machine import processor_identity, usable_cores
from decomp.runtime.native.cache import cache_folder, fetch, store
from shape_infer import DecompError

T = TypeVar("T")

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


class Workers(ThreadPoolExecutor):
    """Where no thread can be started, as after the main thread has ended, the caller does the work."""

    def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        try:
            return super().submit(work, *args, **kwargs)
        except RuntimeError:
            done = Future[T]()
            done.set_result(work(*args, **kwargs))
            return done


def wants_direct_sums() -> bool:
    """Whether `$DECOMP_DIRECT_SUMS` turns Winograd off, in the C that we build and in the C that we export."""
    return os.environ.get("DECOMP_DIRECT_SUMS", "") not in ("", "0")


class Toolchain(NamedTuple):
    command: tuple[str, ...]
    #: Changes when one of the command's programs is replaced.
    versions: tuple[tuple[int, int], ...]

    @staticmethod
    def find() -> "Toolchain":
        """`$CC`, or the first of cc, gcc and clang. `$DECOMP_CFLAGS` replaces the flags that choose the processor."""
        if os.name != "posix":
            raise CompilerError("The native backend needs Linux, macOS or another POSIX system.")
        try:
            chosen, machine = (shlex.split(os.environ.get(name, "")) for name in ("CC", "DECOMP_CFLAGS"))
        except ValueError as error:
            raise CompilerError(f"CC or DECOMP_CFLAGS cannot be read: {error}.") from None
        names = chosen[:1] or ["cc", "gcc", "clang"]
        path = next(filter(None, map(shutil.which, names)), None)
        if path is None:
            raise CompilerError(f"There is no C compiler: {' or '.join(names)} is not installed. Set CC to one.")
        if not machine and platform.machine() in ("x86_64", "AMD64"):
            machine = list(_X86_FLAGS)
        programs = map(os.stat, [path, *filter(None, map(shutil.which, chosen[1:]))])  # as in `ccache gcc`
        versions = tuple((program.st_size, program.st_mtime_ns) for program in programs)
        return Toolchain((os.path.abspath(path), *chosen[1:], *_FLAGS, *machine), versions)

    def load(self, sources: Sequence[str]) -> ctypes.CDLL:
        """The library that these translation units link to, built unless the cache has it."""
        recipe = repr((self, processor_identity(), _headers_digest(), sources))
        key = hashlib.sha256(recipe.encode()).hexdigest()[:40]
        cached = fetch(key)
        library = cached or _in_temporary_folder("built", partial(self._build, sources))
        loaded = _in_temporary_folder("loaded", partial(_load_copy, library))
        if cached is None:
            store(key, library)
        return loaded

    def build_program(self, sources: Sequence[Path], folder: Path) -> Path:
        """An executable in `folder`."""
        self._run(folder, *(source.absolute() for source in sources), "-o", folder / "program", "-lm")
        return folder / "program"

    @cache  # noqa: B019  (a process has few toolchains)
    def macros(self) -> str:
        """What the compiler defines for this processor."""
        return self._run(INCLUDE, "-dM", "-E", "-x", "c", os.devnull)

    def _build(self, sources: Sequence[str], folder: Path) -> bytes:
        units = [folder / f"unit{number}.c" for number in range(len(sources))]
        for unit, source in zip(units, sources):
            unit.write_text(source, encoding="utf-8")
        if len(units) > 1:
            with Workers(usable_cores()) as pool:
                list(pool.map(lambda unit: self._run(folder, "-c", unit, "-o", unit.with_suffix(".o")), units))
            units = [unit.with_suffix(".o") for unit in units]
        library = folder / "library.so"
        self._run(folder, "-shared", *units, "-o", library, "-lm", "-pthread")
        return library.read_bytes()

    def _run(self, folder: Path, *arguments: str | Path) -> str:
        command = [*self.command, "-I", INCLUDE, *arguments]
        finished = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if finished.returncode:
            complaint = finished.stderr.replace(f"{folder}/", "").strip()[:2000] or f"exit status {finished.returncode}"
            raise CompilerError(f"The C compiler {self.command[0]} failed.\n{complaint}")
        return finished.stdout


def _load_copy(library: bytes, folder: Path) -> ctypes.CDLL:
    """The copy is gone once it is loaded, so nothing that happens to the cache can reach the running code."""
    path = folder / f"{hashlib.sha256(library).hexdigest()[:16]}.so"  # the loader knows libraries by their paths
    path.write_bytes(library)
    return ctypes.CDLL(str(path))


def _in_temporary_folder(goal: str, work: Callable[[Path], T]) -> T:
    """Work in a private temporary folder; in the cache's, where the system's is full or lets nothing run."""
    failures = []
    for parent in (tempfile.gettempdir, cache_folder):
        try:
            with tempfile.TemporaryDirectory(prefix="primdecomp-", dir=parent(), ignore_cleanup_errors=True) as folder:
                return work(Path(folder))
        except OSError as error:
            failures.append(error)
    raise CompilerError(f"Native code cannot be {goal}.\n{failures[0]}")


@cache
def _headers_digest() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(INCLUDE.glob("*.[ch]")))).hexdigest()

"""The folder of built libraries: private to its user, bounded, and never trusted to be whole."""

import atexit
import contextlib
import hashlib
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

MAX_BYTES = 512 * 2**20
_DIGEST_BYTES = hashlib.sha256().digest_size
_ABANDONED_AFTER_SECONDS = 24 * 3600


def cache_folder() -> Path:
    """`primdecomp` in the user's cache folder; or, where that cannot be had or kept private, a temporary one."""
    try:
        base = os.environ.get("XDG_CACHE_HOME", "")
        folder = (Path(base) if os.path.isabs(base) else Path.home() / ".cache") / "primdecomp"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid == os.getuid():
            if stat.S_IMODE(status.st_mode) & 0o022:  # others could have put anything here
                folder.chmod(0o700)
                _evict(folder, 0)
            elif stat.S_IMODE(status.st_mode) & 0o077:
                folder.chmod(stat.S_IMODE(status.st_mode) & 0o700)
            return folder
    except (OSError, RuntimeError):
        pass
    return temporary_folder(os.getpid())


@cache
def temporary_folder(process: int) -> Path:
    """A folder that lasts as long as the process that made it."""
    folder = Path(tempfile.mkdtemp(prefix="primdecomp-"))
    atexit.register(lambda: os.getpid() == process and shutil.rmtree(folder, ignore_errors=True))
    return folder


def is_whole(library: Path) -> bool:
    """Loading a cut or damaged library can crash the process, so each ends with a digest of its name and bytes."""
    try:
        content = library.read_bytes()
    except OSError:
        return False
    with contextlib.suppress(OSError):
        library.touch()
    return content[-_DIGEST_BYTES:] == _digest(library.name, content[:-_DIGEST_BYTES])


def _digest(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


@contextlib.contextmanager
def building(library: Path) -> Iterator[Path]:
    """A path to build at, in a folder of its own. The result appears as `library` all at once."""
    with tempfile.TemporaryDirectory(prefix="build-", dir=library.parent) as workshop:
        draft = Path(workshop) / library.name
        yield draft
        content = draft.read_bytes()
        draft.write_bytes(content + _digest(library.name, content))
        draft.chmod(0o700)
        _evict(library.parent, MAX_BYTES - len(content))
        draft.replace(library)


def _evict(folder: Path, allowed_bytes: int) -> None:
    """Remove the libraries that were used longest ago, and what killed builds left behind."""
    libraries = []
    for entry in os.scandir(folder):
        with contextlib.suppress(OSError):
            status = entry.stat(follow_symlinks=False)
            if entry.name.endswith(".so"):
                libraries.append((status.st_mtime, status.st_size, entry.path))
            elif entry.name.startswith("build-") and time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(entry.path)
    for _, size, path in sorted(libraries, reverse=True):
        allowed_bytes -= size
        if allowed_bytes < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)

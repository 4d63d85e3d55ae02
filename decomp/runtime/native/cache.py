"""The folder of built libraries: private to its user, bounded, and never trusted to be whole or even to exist."""

import contextlib
import hashlib
import os
import stat
import tempfile
import time
from pathlib import Path

MAX_BYTES = 256 * 2**20
_DIGEST_BYTES = hashlib.sha256().digest_size
_DRAFT_PREFIX = "draft-"
_ABANDONED_AFTER_SECONDS = 3600


def cache_folder() -> Path | None:
    """`primdecomp` in the user's cache folder, unless that cannot be made or is someone else's."""
    with contextlib.suppress(OSError, RuntimeError):
        base = os.environ.get("XDG_CACHE_HOME", "")
        folder = (Path(base) if os.path.isabs(base) else Path.home() / ".cache") / "primdecomp"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid == os.geteuid():
            if stat.S_IMODE(status.st_mode) & 0o077:
                folder.chmod(stat.S_IMODE(status.st_mode) & 0o700)
            return folder
    return None


def fetch(key: str) -> bytes | None:
    """What was stored under `key`, if it is whole and nobody else could have written it."""
    if (folder := cache_folder()) is None:
        return None
    path = folder / f"{key}.so"
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            is_ours = stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o022
            content = file.read(MAX_BYTES) if is_ours else b""
    except OSError:
        return None
    library, digest = content[:-_DIGEST_BYTES], content[-_DIGEST_BYTES:]
    if digest != _digest(key, library):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return library


def store(key: str, library: bytes) -> None:
    """Keep a library if the folder allows it. Other processes see all of it or none."""
    if (folder := cache_folder()) is None:
        return
    with contextlib.suppress(OSError):
        _evict(folder, MAX_BYTES - len(library) - _DIGEST_BYTES)
        descriptor, draft = tempfile.mkstemp(prefix=_DRAFT_PREFIX, dir=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(library + _digest(key, library))
            os.replace(draft, folder / f"{key}.so")
        finally:
            Path(draft).unlink(missing_ok=True)


def _digest(key: str, library: bytes) -> bytes:
    """Ends each file, because loading a cut or damaged library can crash the process."""
    return hashlib.sha256(key.encode() + library).digest()


def _evict(folder: Path, allowed_bytes: int) -> None:
    """Remove the libraries that were used longest ago, and what killed processes left behind."""
    libraries = []
    for entry in os.scandir(folder):
        with contextlib.suppress(OSError):
            status = entry.stat(follow_symlinks=False)
            if entry.name.endswith(".so"):
                libraries.append((status.st_mtime_ns, status.st_size, entry.path))
            elif entry.name.startswith(_DRAFT_PREFIX) and time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS:
                os.unlink(entry.path)
    for _, size, path in sorted(libraries, reverse=True):
        allowed_bytes -= size
        if allowed_bytes < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)

"""Checking the paths that users and files give us."""

import os
from pathlib import Path
from typing import TypeAlias

from shape_infer import DecompError, FormatError

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or not _is_valid(os.fspath(path)):
        raise DecompError(f"Expected a file's path, but got {path!r}.")
    return Path(os.path.expanduser(path))


def _is_valid(name: str) -> bool:
    try:
        return isinstance(name, str) and bool(name) and b"\0" not in os.fsencode(name)
    except UnicodeError:
        return False


def existing_file(path: PathLike) -> Path:
    """`path`, if it is a regular file that we may read."""
    file = as_path(path)
    if not os.path.isfile(file):
        kind = "is a folder" if os.path.isdir(file) else "is not a file" if os.path.exists(file) else "does not exist"
        raise FormatError(f"{file} {kind}.")
    if not os.access(file, os.R_OK):
        raise FormatError(f"Cannot read {file}: permission denied.")
    return file


def companion_file(main: Path, name: str) -> Path:
    """The file that `main` refers to as `name`. It must lie in or below the folder of `main`, once links are followed.

    If `main` is itself a link, as in a download cache, both its own folder and its target's count.
    """
    folders = [Path(os.path.realpath(main)).parent, Path(os.path.realpath(main.parent))]
    is_relative = _is_valid(name) and not os.path.isabs(name)
    candidates = [Path(os.path.realpath(folder / name)) for folder in folders if is_relative]
    inside = [file for file in candidates if any(file.is_relative_to(folder) for folder in folders)]
    if not inside:
        raise FormatError(f"{main} refers to {name!r}, which is not a file inside its own folder.")
    found = next((file for file in inside if os.path.lexists(file)), None)
    if found is None:
        raise FormatError(f"{main} needs {name}, which is missing. Keep the two files together.")
    return existing_file(found)


def read_bytes(path: PathLike) -> bytes:
    try:
        return existing_file(path).read_bytes()
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror}.") from error
    except MemoryError:
        raise FormatError(f"{path} is too large for this machine's memory.") from None

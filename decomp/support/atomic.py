"""All-or-nothing writes: a failure, an interruption or a full disk leaves the earlier files as they were."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from decomp.support.paths import PathLike, as_path
from shape_infer import DecompError


class WriteError(DecompError, OSError):
    """A file that could not be written."""


#: A further file for `replacing` to replace, with its drafts for before and after the other moves.
_COMPANION: ContextVar[tuple[Path, Path, Path] | None] = ContextVar("companion", default=None)


@contextmanager
def replacing(*paths: PathLike) -> Iterator[tuple[Path, ...]]:
    """Yield a draft path for each of `paths`. If the block ends well, the drafts replace them, in order.

    A draft has its file's name, in a hidden folder beside it. List last the file that refers to the others.
    """
    given = [as_path(path) for path in paths]
    with reporting_failure(given[-1]), ExitStack() as cleanup:
        targets = [Path(os.path.realpath(path)) for path in given]  # write through a link, as `open` does
        drafts = [cleanup.enter_context(draft_folder(target)) / path.name for path, target in zip(given, targets)]
        yield tuple(drafts)
        if accompanied := _COMPANION.get():
            _COMPANION.set(None)
            companion, meanwhile, afterwards = accompanied
            drafts, targets = [meanwhile, *drafts, afterwards], [companion, *targets, companion]
        install(drafts, targets)


@contextmanager
def accompanied_by(companion: Path, *, meanwhile: Path, afterwards: Path) -> Iterator[None]:
    """The first `replacing` in the block replaces `companion` too: by one draft before its moves, and one after."""
    token = _COMPANION.set((Path(os.path.realpath(companion)), meanwhile, afterwards))
    try:
        yield
        assert _COMPANION.get() is None, "the block replaced no file"
    finally:
        _COMPANION.reset(token)


def refusal_to_overwrite(companion: Path, path: Path) -> WriteError:
    """For a file that would be written beside `path`, which the user did not name."""
    return WriteError(
        f"Cannot write {path}: that would replace {companion}, which was not written by primdecomp's export. "
        "Move that file, or choose another name. Nothing was changed."
    )


def starts_with(path: Path, mark: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(mark)) == mark


def write_text(path: PathLike, text: str) -> None:
    """Replace one file with `text`, as UTF-8."""
    with replacing(path) as (draft,):
        draft.write_bytes(text.encode(errors="backslashreplace"))


@contextmanager
def reporting_failure(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into a WriteError."""
    try:
        yield
    except WriteError:
        raise
    except OSError as cause:
        reason = "its folder does not exist" if not os.path.isdir(path.parent) else cause.strerror or cause
        error = WriteError(f"Cannot write {path}: {reason}. Nothing was changed.")
        error.errno = cause.errno
        raise error from cause


@contextmanager
def draft_folder(target: Path) -> Iterator[Path]:
    """A temporary folder on the same file system as `target`, so that a move out of it is atomic."""
    with tempfile.TemporaryDirectory(prefix=".decomp-", dir=target.parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def install(drafts: Sequence[Path], targets: Sequence[Path]) -> None:
    """Move finished drafts into place. If a move fails, those before it are undone."""
    for draft, target in zip(drafts, targets):
        with draft.open("rb" if os.name == "posix" else "r+b") as file:
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
    moves: list[tuple[Path, Path, Path | None]] = []
    try:
        for draft, target in zip(drafts, targets):
            moves.append((draft, target, None if draft is drafts[-1] else _back_up(target, draft)))
            os.replace(draft, target)
            _flush_folder(target.parent)
    except BaseException:
        if drafts[-1].exists():  # otherwise every move was made, and the new files match
            for draft, target, backup in reversed(moves):
                if not draft.exists():
                    _restore(target, backup)
        raise


def _back_up(target: Path, draft: Path) -> Path | None:
    if not target.is_file():
        return None
    backup = Path(tempfile.mkdtemp(dir=draft.parent), "earlier")
    try:
        os.link(target, backup)
    except OSError:  # a file system without hard links
        shutil.copy2(target, backup)
    return backup


def _restore(target: Path, backup: Path | None) -> None:
    if backup is None:
        target.unlink()
    else:
        os.replace(backup, target)


def _flush_folder(folder: Path) -> None:
    """Make a move outlast a power cut, where the system lets a folder be flushed."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

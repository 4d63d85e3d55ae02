"""Running a user's Python file, and reporting its mistakes without a traceback."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from decomp.support.extras import EXTRA_OF, missing_extra
from decomp.support.paths import existing_file
from shape_infer import DecompError
from shape_infer.errors import did_you_mean


def is_script(word: str) -> bool:
    return word.lower().endswith(".py")


def defined_in(script: str, name: str) -> Any:
    """What `file.py:name` or `package.module:name` stands for."""
    module = import_script(script)
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        advice = did_you_mean(name, vars(module)) or (f" It defines: {', '.join(own)}." if own else "")
        raise DecompError(f"{script} defines nothing called {name}.{advice}")
    return getattr(module, name)


def import_script(name: str) -> ModuleType:
    """The module in the file `name`, run once, with its folder importable; or the installed module of that name."""
    if not is_script(name):
        with running(name):
            return importlib.import_module(name)
    path = existing_file(name).resolve()
    known = sys.modules.get(path.stem)
    is_taken = known is not None and getattr(known, "__file__", None) != str(path)
    module_name = str(path).replace(".", "_") if is_taken else path.stem
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, path)
        if spec is None or spec.loader is None:
            raise DecompError(f"Python cannot import {name}.")
        sys.path.insert(0, str(path.parent))
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        try:
            with running(name):
                spec.loader.exec_module(module)
        except DecompError:
            del sys.modules[module_name]
            raise
    return sys.modules[module_name]


@contextmanager
def running(script: str) -> Iterator[None]:
    """Run a user's code. What it prints stays out of our results, and what it raises is told with its line."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name in EXTRA_OF:
            raise missing_extra(error.name, script) from error
        detail = error.msg if isinstance(error, SyntaxError) else error
        kind = "" if isinstance(error, DecompError) else f"{type(error).__name__}: "
        raise DecompError(f"{script}{_line_of(error, script)}: {kind}{detail}") from error


def _line_of(error: BaseException, script: str) -> str:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    lines = [line for file, line in places if Path(os.path.realpath(file)) == Path(os.path.realpath(script))]
    return f", line {lines[-1]}" if lines else ""

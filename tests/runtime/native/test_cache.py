"""The cache of built libraries saves every second build, and no state that it gets into does any harm."""

import errno
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import decomp
import primitives as p
from decomp.runtime.native import cache as cache_module
from decomp.runtime.native import toolchain
from decomp.runtime.native.cache import fetch, store
from decomp.runtime.native.toolchain import Toolchain
from tests.runtime.native.support import run_python

DOUBLING = """if True:
    import decomp, numpy
    double = decomp.compile(decomp.trace(lambda x: x * 2, x="f32[N]"), "native")
    print(double(numpy.float32([1, 2]))[0].tolist())
"""


def answer(number=42):
    """Builds or fetches the smallest of libraries, and calls it."""
    return Toolchain.find().load([f"int answer(void) {{ return {number}; }}"]).answer()


def test_a_new_size_and_a_second_process_build_nothing(cache, builds):
    assert run_python(DOUBLING) == "[2.0, 4.0]\n"
    assert builds() == 2  # the graph and the runtime, but no contraction
    double = decomp.compile(decomp.trace(lambda x: x * 2, x="f32[N]"), "native")
    for size in (0, 1, 17, 100_000):
        assert double(np.ones(size, np.float32))[0].sum() == 2 * size
    assert builds() == 2


def test_the_c_of_a_graph_is_the_same_in_every_process():
    code = """if True:
        import decomp.demo
        from decomp.runtime.native.libraries import GraphCode, translation_units
        from tests.random_graphs import every_primitive_graph
        for graph in decomp.demo.training_step(), every_primitive_graph():
            print(*translation_units(GraphCode(decomp.decompose(graph))))
    """
    assert run_python(code, PYTHONHASHSEED="1") == run_python(code, PYTHONHASHSEED="2")


def test_processes_that_build_at_once_all_succeed(cache):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run_python, [DOUBLING] * 3)) == ["[2.0, 4.0]\n"] * 3
    assert [path.suffix for path in cache.iterdir()] == [".so", ".so"]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "flipped": flip_a_bit,
    "deleted": lambda path: (path.unlink(), path.parent.rmdir()),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
    "a dead link": lambda path: (path.unlink(), path.symlink_to("nowhere")),
    "writable by others": lambda path: path.chmod(0o666),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_library_is_built_again_once(damage, cache, builds):
    answer()
    DAMAGE[damage](*cache.iterdir())
    assert (answer(), answer(), builds()) == (42, 42, 2)


def test_a_folder_in_the_place_of_a_library_is_passed_over(cache):
    answer()
    (library,) = cache.iterdir()
    library.unlink()
    library.mkdir()
    assert answer() == 42 and list(cache.iterdir()) == [library]


def test_a_library_under_the_name_of_another_is_not_used(cache):
    answer(1), answer(2)
    first, second = cache.iterdir()
    first.write_bytes(second.read_bytes())
    assert (answer(1), answer(2)) == (1, 2)


def test_damage_to_the_cache_does_not_reach_loaded_code(cache):
    total = decomp.compile(decomp.trace(lambda x: p.reduce_sum(x), x="f32[N]"), "native")
    for path in cache.iterdir():
        os.truncate(path, 0)
    assert total(np.ones(5, np.float32))[0] == 5


@pytest.mark.parametrize("failure", [errno.EROFS, errno.ENOSPC])
def test_a_cache_that_cannot_be_written_is_still_read(failure, cache, builds, monkeypatch):
    """Permissions do not bind root, so the failure is planted."""

    def refuse(*_):
        raise OSError(failure, os.strerror(failure))

    answer(1)
    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    assert (answer(1), answer(2), builds(), len(list(cache.iterdir()))) == (1, 2, 2, 1)


def test_a_read_only_folder_keeps_its_permissions(cache):
    cache.mkdir(0o500, parents=True)
    assert answer() == 42 and stat.S_IMODE(cache.stat().st_mode) == 0o500


def test_a_cache_that_cannot_be_made_is_done_without(cache):
    cache.parent.touch()
    assert answer() == 42


def test_a_temporary_folder_that_cannot_be_used_is_done_without(cache, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    assert answer() == 42 and len(list(cache.iterdir())) == 1


def test_a_relative_cache_home_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache_module.cache_folder() == tmp_path / ".cache" / "primdecomp"


@pytest.mark.parametrize("open_before", [False, True])
def test_the_cache_is_private_to_its_user(open_before, cache):
    if open_before:
        cache.mkdir(parents=True)
        cache.chmod(0o777)
    answer()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (cache, *cache.iterdir())] == [0o700, 0o600]


def test_the_folder_of_another_user_is_neither_read_nor_written(cache, monkeypatch):
    store("theirs", b"code")
    monkeypatch.setattr(os, "geteuid", lambda: cache.stat().st_uid + 1)
    store("ours", b"code")
    assert fetch("theirs") is None and [path.stem for path in cache.iterdir()] == ["theirs"]


def test_another_processor_compiler_flag_or_header_has_its_own_libraries(cache, builds, tmp_path, monkeypatch):
    changes = [
        lambda: None,
        lambda: monkeypatch.setattr(toolchain, "processor_identity", lambda: "another"),
        lambda: os.utime(tmp_path / "counting cc", (0, 0)),
        lambda: monkeypatch.setenv("DECOMP_CFLAGS", "-O1"),
        lambda: monkeypatch.setattr(toolchain, "_headers_digest", lambda: "another"),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert (answer(), answer(), builds()) == (42, 42, count)


def test_the_cache_is_bounded_by_dropping_what_was_used_longest_ago(cache, monkeypatch):
    monkeypatch.setattr(cache_module, "MAX_BYTES", 3500)
    for second, key in enumerate("abc"):
        store(key, bytes(1000))
        os.utime(cache / f"{key}.so", (second, second))
    assert fetch("a") == bytes(1000)
    store("d", bytes(1000))
    assert sorted(path.stem for path in cache.iterdir()) == ["a", "c", "d"]


def test_what_a_killed_process_left_is_removed_once_it_is_old(cache):
    cache.mkdir(parents=True)
    (cache / "draft-new").touch()
    (cache / "draft-old").touch()
    os.utime(cache / "draft-old", (0, 0))
    store("a", b"code")
    assert sorted(path.name for path in cache.iterdir()) == ["a.so", "draft-new"]


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_graph_that_is_dropped_unloads_its_library():
    def mapped():
        with open("/proc/self/maps") as maps:
            return maps.read().count("primdecomp-")

    graph = decomp.trace(lambda x: x * 2, x="f32[N]")
    decomp.compile(graph, "native")
    before = mapped()
    for _ in range(5):
        decomp.compile(graph, "native")(np.ones(3, np.float32))
    assert mapped() <= before

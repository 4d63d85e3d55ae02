"""Exported C in the hands of a C programmer: compilers, flags, linking, status codes, and the example."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import decomp
import primitives as p
from decomp import ops
from decomp.demo import training_step
from primitives.ir.builder import Builder
from shape_infer import le
from tests.pages import blocks_of
from tests.random_graphs import every_primitive_graph, random_graph
from tests.runtime.native.support import ROOT, run, strangely_named_graph
from tests.sweeps import sweep

WARNINGS = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
IS_X86 = platform.machine() == "x86_64"
NATIVE = ["-march=native"] if IS_X86 else []


@pytest.fixture(scope="module", params=["fast", "plain"])
def two_exports(request, tmp_path_factory):
    """A folder with caller.c and the files that it uses."""
    folder = tmp_path_factory.mktemp("exports")
    shutil.copy(Path(__file__).with_name("caller.c"), folder)
    with Builder() as builder:
        table = builder.input("table", "f32[N, 2]")
        scale = builder.input("layer.scale", "f32[C]", np.float32([10, 100]))
        ids = builder.input("ids", "i64[K]")
        builder.require(le(ids.shape[0], 4))
        rows = p.gather(table, p.broadcast(ids.reshape(-1, 1), (ids.shape[0], 2)), 0)
        look_up = builder.finish({"rows": rows * p.broadcast(scale, (2,))})
    decomp.export(look_up, folder / "look up.c", style=request.param)
    sums = decomp.trace(lambda x: {"total": p.reduce_sum(p.argsort(x, 0) * p.iota(x.shape[0]))}, x="f64[N - 2]")
    decomp.export(sums, folder / "sums.c", style=request.param)
    return folder


@pytest.mark.parametrize(
    ("compiler", "caller", "flags"),
    [("gcc", ["gcc", "-std=c99"], ["-O1", *SANITIZE]), ("clang", ["clang++", "-x", "c++"], ["-O0"])],
    ids=["C", "C++"],
)
def test_two_exports_link_into_one_program_and_return_each_status(two_exports, compiler, caller, flags):
    run(compiler, "-std=c11", *WARNINGS, *flags, "-c", "look up.c", "sums.c", cwd=two_exports)
    run(*caller, *WARNINGS, *flags, "-c", "caller.c", cwd=two_exports)
    run(compiler, *flags, "caller.o", "look up.o", "sums.o", "-lm", "-o", "caller", cwd=two_exports)
    assert run(two_exports / "caller") == "ok\n"


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", ["-O2"]),
        ("clang", ["-O0", *NATIVE]),
        *(sweep(name, [level, *NATIVE]) for name in ("gcc", "clang") for level in ("-O2", "-O3", "-Os")),
        *(sweep(name, ["-O2", "-march=skylake-avx512"]) for name in ("gcc", "clang") if IS_X86),
        sweep("gcc", ["-O0", *NATIVE]),
        sweep("clang", ["-O2"]),
    ],
    ids=str,
)
def test_every_primitive_builds_without_warnings_and_needs_only_libm(compiler, flags, tmp_path):
    decomp.export(every_primitive_graph(), tmp_path / "all.c")
    run(compiler, "-std=c11", *WARNINGS, *flags, "-c", "all.c", cwd=tmp_path)
    symbols = [line.split()[-2:] for line in run("nm", "--extern-only", tmp_path / "all.o").splitlines()]
    assert all(name.startswith("all_") for kind, name in symbols if kind != "U")
    allowed = r"(exp|log|sqrt|tanh|erf|sin|cos|sincos|atan|floor|pow|fma|fabs)f?|mem(cpy|set|move)|_.*"
    assert [name for kind, name in symbols if kind == "U" and not re.fullmatch(allowed, name)] == []


@pytest.mark.parametrize("seed", [0, 1, 19, *map(sweep, range(20, 70))])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_random_graphs_draw_no_warnings(compiler, seed, tmp_path):
    decomp.export(random_graph(seed, steps=20), tmp_path / "random.c")
    run(
        compiler, "-std=c11", *WARNINGS, *(["-O2", "-c"] if seed >= 20 else ["-fsyntax-only"]), "random.c", cwd=tmp_path
    )


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_comparisons_with_a_known_result_draw_no_warnings(compiler, tmp_path):
    def foregone(number, numbers, empty):
        compared = [compare(x, x) for compare in (p.less, p.equal) for x in (number, numbers)]
        return [*compared, p.pad(empty, [1, 0], [1, 0])]

    graph = decomp.trace(foregone, number="i32[]", numbers="i64[N]", empty="f32[0, N]")
    decomp.export(graph, tmp_path / "foregone.c")
    run(compiler, "-std=c11", *WARNINGS, "-fsyntax-only", "foregone.c", cwd=tmp_path)
    arrays = np.int32(3), np.arange(2), np.zeros((0, 2), np.float32)
    results = [result.tolist() for result in decomp.compile(graph, "native")(*arrays)]
    assert results == [False, [False] * 2, True, [True] * 2, [[0, 0], [0, 0]]]


@pytest.mark.parametrize(
    ("stem", "name"),
    [("x", "x"), ("my-model.v2", "my_model_v2"), ("3d", "graph_3d"), ("pd", "graph_pd"), ("模型", "u6a21u578b")],
)
@pytest.mark.parametrize("style", ["fast", "plain"])
def test_any_name_is_safe_beside_the_systems_macros(stem, name, style, tmp_path):
    decomp.export(strangely_named_graph(), tmp_path / f"{stem}.c", style=style)
    headers = "".join(f"#include <{each}.h>\n" for each in ("complex", "errno", "stdio", "stdlib", "unistd"))
    (tmp_path / "user.c").write_text(f'{headers}#include "{stem}.h"\n{name}_status status = {name.upper()}_SUCCESS;\n')
    run("gcc", *WARNINGS, "-fsyntax-only", f"{stem}.c", "user.c", cwd=tmp_path)
    run("g++", *WARNINGS, "-fsyntax-only", "-x", "c++", f"{stem}.h", cwd=tmp_path)


def test_fast_math_is_refused(two_exports):
    finished = subprocess.run(["gcc", "-Ofast", "-E", "sums.c"], cwd=two_exports, capture_output=True, text=True)
    assert finished.returncode and "without -ffast-math" in finished.stderr


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_users_flags_do_not_fuse_a_product_into_a_sum(compiler, tmp_path):
    """(1 + 2^-12)^2 rounds to 1 + 2^-11, so only a fused multiply-add leaves a remainder."""
    decomp.export(decomp.trace(lambda x, y: x * x - y, x="f32[N]", y="f32[N]"), tmp_path / "rest.c")
    main = "float x = 1 + 0x1p-12f, y = 1 + 0x1p-11f, z = 1; return rest_run(1, &x, &y, &z, 0, 0) || z != 0;"
    (tmp_path / "main.c").write_text(f'#include "rest.h"\nint main(void) {{ {main} }}\n')
    run(compiler, "-O3", *NATIVE, "main.c", "rest.c", "-lm", "-o", "main", cwd=tmp_path)
    run(tmp_path / "main")


@pytest.mark.parametrize("compiler", ["gcc", sweep("clang")])
def test_the_example_trains_the_demo_network_under_address_sanitizer(compiler, tmp_path):
    for name in "Makefile", "train.c":
        shutil.copy(ROOT / "examples/train_in_c" / name, tmp_path)
    decomp.export(decomp.with_optimizer(training_step(), decomp.optim.SGD(lr=1)), tmp_path / "step.c")
    flags = " ".join(["-std=c11", "-O1", *WARNINGS, "-fsanitize=address"])
    output = run("make", f"CC={compiler}", f"CFLAGS={flags}", cwd=tmp_path)
    before, after = map(float, re.search(r"from (\S+) to (\S+)\.", output).groups())
    assert after < before / 5 and len(set(re.findall(r"volume (\[.*\])", output))) > 3


def test_the_program_in_the_manual_runs(tmp_path):
    def backward(x, g):
        return {"dx": ops.amax_grad(x, ops.amax(x, axis=1), g, axis=1)}

    decomp.export(decomp.trace(backward, x="f32[N, C]", g="f32[N]"), tmp_path / "peak.c")
    program = next(block.text for block in blocks_of(ROOT / "docs/standalone-c.md") if block.language == "c")
    (tmp_path / "main.c").write_text(program)
    run("cc", "-O2", *WARNINGS, "main.c", "peak.c", "-lm", "-o", "main", cwd=tmp_path)
    assert run(tmp_path / "main") == "0 0.5 0.5\n"

"""Targets in TOML files: what they mean, the forms that people give them, their mistakes, and fuzzing."""

import pytest

import decomp
import primitives as p
from decomp import FormatError, Target, UnsupportedOpError, ops
from tests.fuzzing import Fuzzer, as_bytes, mutate

CLEAN = """\
name = "npu"
extends = "primitives"
ops = ["softmax", "conv"]
without = ["erf", "window"]
dtypes = ["f32"]

[when.softmax]
axis = [1]
ranks = [2]
static = true

[when.conv]
stride = [1, 2]
"""
TYPED = """\
# Our chip, "second" revision
\tname = 'npu',   # it's small
extends\u00a0= "primitives",

ops = "softmax, conv"
without = [
    "erf",  # [sic]
    "window",
]
dtypes = "Float32"
when = {
    softmax = { axis = 1, ranks = 2, static = True, },
    conv = { stride = [1, 2,], },  # }
}"""


def nodes_of(function, **types):
    return decomp.trace(function, **types).nodes


#: Nodes, and whether the target above accepts them.
PROBES = [
    (nodes_of(lambda x: ops.softmax(x, axis=1), x="f32[2, 3]"), True),
    (nodes_of(lambda x: ops.softmax(x, axis=-1), x="f32[2, 3]"), True),
    (nodes_of(lambda x: ops.softmax(x, axis=0), x="f32[2, 3]"), False),
    (nodes_of(lambda x: ops.softmax(x, axis=1), x="f32[2, 3, 4]"), False),
    (nodes_of(lambda x: ops.softmax(x, axis=1), x="f32[N, 3]"), False),
    (nodes_of(lambda x: ops.softmax(x, axis=1), x="f64[2, 3]"), False),
    (nodes_of(lambda x: ops.conv(x, x, stride=2), x="f32[1, 1, 3, 3]"), True),
    (nodes_of(lambda x: ops.conv(x, x, stride=(1, 2)), x="f32[1, 1, 3, 3]"), True),
    (nodes_of(lambda x: ops.conv(x, x, stride=(1, 3)), x="f32[1, 1, 3, 3]"), False),
    (nodes_of(lambda x: p.where(x < x, x, x), x="f32[N]"), True),
    (nodes_of(lambda x: x + x, x="i64[N]"), True),
    (nodes_of(lambda x: x + x, x="f16[N]"), False),
    (nodes_of(lambda x: x.astype("f32"), x="f16[N]"), True),
    (nodes_of(lambda x: p.erf(x), x="f32[N]"), False),
]


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "my 芯片.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Target.of(str(path))

    return read


@pytest.mark.parametrize("text", [CLEAN, TYPED], ids=["clean", "typed"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_every_form_of_a_file_means_the_same(read, text, newline, encoding):
    target = read(text.replace("\n", newline).encode(encoding))
    assert (target.name, target.ops) == ("npu", (p.NAMES | {"softmax", "conv"}) - {"erf", "window"})
    assert [all(map(target.accepts, nodes)) for nodes, _ in PROBES] == [accepted for _, accepted in PROBES]


def test_the_name_is_the_files_unless_it_is_given_in_any_script(read):
    assert read('ops = ["add"]').name == "my 芯片"
    assert read('name = "ускоритель #2, True"\nops = []').name == "ускоритель #2, True"


def test_a_file_keeps_the_limits_of_the_target_that_it_extends(read):
    target = read('extends = "onnx"\n[when.softmax]\nranks = 2')
    for safe, type, accepted in [(False, "f32[N, C]", True), (True, "f32[N, C]", False), (False, "f32[N]", False)]:
        (node,) = nodes_of(lambda x, safe=safe: ops.softmax(x, safe=safe), x=type)
        assert target.accepts(node) is accepted


def test_listing_an_integer_dtype_limits_the_integers_too(read):
    target = read('ops = ["add"]\ndtypes = ["f32", "i32"]')
    assert [target.accepts(*nodes_of(lambda x: x + x, x=type)) for type in ("i32[N]", "i64[N]")] == [True, False]


def test_a_table_for_cast_does_not_bring_it_under_the_general_dtypes(read):
    target = read('ops = ["cast"]\ndtypes = ["f32"]\n[when.cast]\nranks = [1]')
    casts = [nodes_of(lambda x: x.astype("f32"), x=type) for type in ("f16[N]", "f16[N, N]")]
    assert [target.accepts(*nodes) for nodes in casts] == [True, False]


def test_decompose_takes_the_path_and_goes_through_f32_where_it_has_to(tmp_path):
    (tmp_path / "npu.toml").write_text(CLEAN)
    lowered = decomp.decompose(decomp.trace(lambda x: p.exp(x), x="f16[N]"), target=tmp_path / "npu.toml")
    assert [node.op.name for node in lowered.nodes] == ["cast", "exp", "cast"]
    with pytest.raises(UnsupportedOpError, match=r"exp of f64\[N\]"):
        decomp.decompose(decomp.trace(lambda x: p.exp(x), x="f64[N]"), target=tmp_path / "npu.toml")


@pytest.mark.parametrize(
    ("text", "line", "column", "advice"),
    [
        ('# matmull\nops = ["add",\n  "matmull"]', 3, 4, "Did you mean matmul?"),
        ('ops = ["ADD"]', 1, 9, "Did you mean add?"),
        ('name = "ops sofmax"\nops = ["sofmax"]', 2, 9, "Did you mean softmax?"),
        ('ops = ["add"]\ndtype = "f32"', 2, 1, "Did you mean dtypes?"),
        ('ops = ["add"]\ndtypes = ["f32", "f8"]', 2, 19, "is not one of bool"),
        ('ops = ["add"]\ndtypes = []', 2, 1, "at least one"),
        ('extends = "stableHL0"', 1, 12, "Did you mean stablehlo?"),
        ('[target]\nops = ["add"]', 1, 2, "There are: name, extends, ops"),
        ('name = "npu"', 1, 1, 'needs ops = ["add", ...]'),
        ("ops = [1]", 1, 1, "text in quotes"),
        ("ops = [add, mul]", 1, 8, 'Put text in quotes: "add".'),
        ("ops = [\u201cadd\u201d]", 1, 8, "plain quotes"),
        ('ops = ["add" "mul"]', 1, 14, "A comma or a closing bracket"),
        ('ops = ["add]\nname = "npu"', 1, 13, "closing quote"),
        ('ops = ["add",', 1, 14, "cut short"),
        ('ops = ["add"]\nops = ["mul"]\n', 2, 14, "only once"),
        ('ops: ["add"]', 1, 4, "A setting looks like"),
        ('when = {\n add = {}\n}\nops = ["add"] x', 4, 15, "A setting looks like"),
        ('ops = ["add"]\n[when.mul]\nstatic = true', 2, 7, "Add it to ops"),
        ('ops = ["conv"]\n[when.conv]\nstrides = 1', 3, 1, "Did you mean stride?"),
        ('ops = ["conv"]\n[when.conv]\nstride = 2020-01-01', 3, 1, "should list the values"),
        ('ops = ["conv"]\n[when.conv]\nstatic = "yes"', 3, 1, "true or false"),
        ('ops = ["conv"]\n[when.conv]\nranks = 4\nwithout = ["add"]', 4, 1, "Move without above"),
    ],
)
def test_a_mistake_gets_its_line_its_column_and_a_suggestion(read, text, line, column, advice):
    with pytest.raises(FormatError) as caught:
        read(text.replace("\n", "\r\n"))
    assert f"my 芯片.toml, line {line}, column {column}: " in str(caught.value)
    assert advice in str(caught.value)


@pytest.mark.parametrize(
    "content", [b"", b"\x89PNG\r\n\x1a\n\0\0", b"ops = " + b"[" * 100_000, b"a = " + b"9" * 10_000]
)
def test_an_empty_foreign_or_extreme_file_is_refused(read, content):
    with pytest.raises(FormatError, match="my 芯片"):
        read(content)


def fuzz_target(chance, folder):
    """A target that is read also has to answer for every node."""
    path = folder / "fuzzed.toml"
    path.write_bytes(as_bytes(mutate(chance.choice([CLEAN, TYPED]), chance), chance))
    try:
        target = Target.of(path)
    except FormatError:
        return False
    assert {target.accepts(node) for nodes, _ in PROBES for node in nodes} <= {True, False}
    return True


FUZZER = Fuzzer(fuzz_target, cases_per_round=1200, sample_size=1000)


def test_mutated_files_raise_only_format_errors(tmp_path):
    FUZZER.run_sample(tmp_path)


@pytest.mark.sweep
def test_long_fuzzing_raises_only_format_errors(tmp_path):
    FUZZER.run_long(tmp_path)

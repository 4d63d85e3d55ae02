"""Where decomposition stops for a target that is written in Python or built in."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import decomp
import primitives as p
from decomp import DecompError, Target, UnsupportedOpError, decompose, ops, rule, trace


def counts(function, target, **types):
    return decompose(trace(function, **(types or {"x": "f32[N, C]"})), target=target).op_counts()


def test_an_accepted_op_stays_whole_inside_other_ops_too():
    @decomp.op
    def shifted_softmax(x):
        return ops.softmax(x) + x

    assert counts(shifted_softmax, {"softmax", "add"}) == {"softmax": 1, "add": 1}


def test_when_narrows_an_op_node_by_node():
    target = Target("rows", p.NAMES | {"softmax"}, when={ops.softmax: lambda node: node.attrs["axis"] == 1})
    found = counts(lambda x: ops.softmax(ops.softmax(x, axis=0), axis=1), target)
    assert (found["softmax"], found["exp"]) == (1, 1)


def test_a_targets_rule_for_one_op_fires_only_on_the_nodes_that_it_refuses():
    by_pow = rule(p.exp)(lambda x: np.e**x)
    target = Target("single", p.NAMES, when={"exp": lambda node: node.output.dtype is p.DType.F32}, rules=[by_pow])
    found = counts(lambda x: (p.exp(x), p.exp(x.astype("f64"))), target)
    assert (found["exp"], found["pow"]) == (1, 1)


def test_a_targets_pattern_fuses_nodes_that_it_would_accept():
    fuse = rule(lambda x: x * ops.sigmoid(x))(lambda x: ops.silu(x))
    assert counts(lambda x: ops.sigmoid(x) * x, Target("fused", p.NAMES | {"silu"}, rules=[fuse])) == {"silu": 1}


def test_a_node_that_is_fused_in_a_form_that_the_target_refuses_is_decomposed_again():
    fuse = rule(lambda x: x * ops.sigmoid(x))(lambda x: ops.silu(x))
    target = Target("fused", p.NAMES | {"silu"}, when={"silu": lambda node: node.output.ndim == 4}, rules=[fuse])
    assert counts(lambda x: ops.sigmoid(x) * x, target) == counts(ops.silu, None)


def test_lowerings_that_lead_to_each_other_end_in_a_list_of_all_that_is_lacking():
    def function(x):
        return p.reduce_sum(p.log(x) @ x.T)

    with pytest.raises(UnsupportedOpError, match=r"(?s)that tiny accepts.*log of f32\[N, C\].*matmul.*reduce_sum"):
        counts(function, Target("tiny", p.NAMES - {"log", "matmul", "reduce_sum"}))


def test_simplifying_brings_in_no_op_that_the_target_lacks():
    assert counts(lambda x: p.transpose(x, (1, 0)), {"transpose"}, x="f32[N, 1]") == {"transpose": 1}
    assert counts(lambda x, y: x**y, {"pow"}, x="f32[N]", y="f32[N]") == {"pow": 1}


@pytest.mark.parametrize("transposed", [False, True])
def test_a_backend_with_only_a_plain_conv_gets_every_gradient_from_it(transposed):
    settings = dict(stride=2, padding=1, groups=2)
    target = Target("plain", p.NAMES - {"convolve"} | {"conv"}, when={"conv": lambda n: not n.attrs["transposed"]})
    loss = trace(
        lambda x, w: p.reduce_sum(ops.conv(x, w, transposed=transposed, **settings) ** 2),
        x="f64[N, 4, H, W]", w="f64[4, 2, 3, 3]",
    )  # fmt: skip
    lowered = decompose(decomp.grad(loss), target=target)
    assert lowered.op_counts()["conv"] == 3 and "matmul" not in lowered.op_counts()
    torch.manual_seed(0)
    for batch, height, width in [(2, 5, 4), (1, 1, 1), (0, 2, 3)]:
        x, w = (torch.randn(shape).double().requires_grad_() for shape in [(batch, 4, height, width), (4, 2, 3, 3)])
        total = (torch.conv_transpose2d if transposed else torch.conv2d)(x, w, **settings).square().sum()
        results = decomp.compile(lowered, backend="numpy")(x.detach().numpy(), w.detach().numpy())
        for result, expected in zip(results[1:], torch.autograd.grad(total, (x, w)), strict=True):
            assert_allclose(result, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "kept"), [("onnx", {"softmax", "relu"}), ("stablehlo", {"relu"}), ("primitives", set())]
)
def test_a_built_in_target_keeps_what_its_format_has_and_no_gradient_op(name, kept):
    step = decomp.grad(trace(lambda x: ops.amax(ops.softmax(ops.relu(x))), x="f32[N, C]"))
    found = decompose(step, target=name).op_counts().keys() - p.NAMES
    assert kept <= found <= Target.of(name).ops and not any(op.endswith("_grad") for op in found)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: Target.of("onxx"), "no target called onxx. Did you mean onnx"),
        (lambda: Target.of("quantum"), "Give a .toml file, or one of: primitives, onnx, stablehlo"),
        (lambda: Target.of("absent.toml"), "absent.toml"),
        (lambda: Target("npu", ["add", "matmull"]), "Did you mean matmul"),
        (lambda: Target(["add"], ["mul"]), "takes a name"),
        (lambda: Target("npu", ["add"], when=len), "takes a name"),
        (lambda: Target("npu", ["add"], when={"mul": len}), "when should map ops of npu"),
        (lambda: Target("npu", ["add"], when={"add": True}), "functions of a node"),
        (lambda: Target("npu", ["add"], rules=[len]), "made with @decomp.rule"),
    ],
)
def test_a_mistake_in_a_target_is_named(make, complaint):
    with pytest.raises(DecompError, match=complaint):
        make()

"""What we assume of PyTorch's private API. `make torch-versions` runs this file on each supported version."""

import sys

import numpy as np
import pytest
import torch
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import make_fx

import decomp
from decomp.foreign import torch_internals as internals
from decomp.integrations import decomposition_table
from decomp.integrations.torch_compile import backend as decomp_backend

aten = torch.ops.aten


class Log(internals.DispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.ops.append(op)
        return op(*args, **(kwargs or {}))


def traced_size(example):
    """The length of a vector, as PyTorch's own tracer sees it."""
    module = make_fx(lambda x: x + 1, tracing_mode="symbolic")(torch.ones(example))
    return module.graph.find_nodes(op="placeholder")[0].meta["val"].shape[0]


def test_a_schema_says_what_an_op_takes_and_writes():
    assert isinstance(aten.add_, internals.OpOverloadPacket) and isinstance(aten.add_.Tensor, internals.OpOverload)
    schema = internals.schema(aten.add_.Tensor)
    target, _, alpha = schema.arguments
    assert schema.is_mutable and target.alias_info.is_write
    assert (alpha.name, alpha.kwarg_only, alpha.default_value, alpha.is_out) == ("alpha", True, 1, False)


def test_a_tensor_keeps_its_hooks_over_other_contents_and_gets_its_own_back():
    weight = nn.Parameter(torch.ones(2))
    weight.register_hook(lambda grad: 2 * grad)
    with internals.contents_replaced(weight, torch.zeros(1, requires_grad=True)):
        weight.sum().backward()
        assert (weight.tolist(), weight.grad.tolist()) == ([0], [2])
    assert (weight.tolist(), weight.grad) == ([1, 1], None)
    assert [len(hooks or ()) for hooks in internals.gradient_hooks(weight)] == [1, 0]


def test_a_composite_kernel_calls_other_ops():
    assert internals.composite_kernel(aten.mm.default) is None
    x = torch.ones(2, 2)
    with Log() as log:
        internals.composite_kernel(aten.matmul.default)(x, x)
    assert log.ops == [aten.mm.default]


def test_a_custom_op_keeps_its_body():
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    torch.library.custom_op("internals_test::twice", twice, mutates_args=())
    assert internals.custom_op_body(torch.ops.internals_test.twice.default) is twice


def test_a_python_kernel_is_traced_until_it_is_put_back():
    def traced_ops():
        module = make_fx(lambda x: x.sin(), tracing_mode="symbolic")(torch.ones(3))
        return [node.target for node in module.graph.nodes if node.op == "call_function"]

    assert traced_ops() == [aten.sin.default]
    with internals.python_kernels(aten.sin.default, {internals.DispatchKey.Autograd: torch.cos}):
        assert traced_ops() == [aten.cos.default]
    assert traced_ops() == [aten.sin.default]


@pytest.mark.parametrize("escape", [internals.no_dispatch, internals.modes_disabled])
def test_a_mode_sees_every_op_but_those_that_escape_it(escape):
    x = torch.ones(2)
    with Log() as log:
        assert internals.active_modes() == [log]
        x.sin()
        with escape():
            x.cos()
    assert log.ops == [aten.sin.default]


def test_the_spare_key_is_above_autograd_and_off_until_it_is_turned_on():
    def cosine(x):
        with internals.spare_key_off():
            return x.cos()

    x = torch.zeros((), requires_grad=True)
    library = torch.library.Library("aten", "IMPL")
    library.impl("sinh", cosine, internals.SPARE_KEY)
    with internals.spare_key_on():
        replaced = x.sinh()
    assert (replaced.item(), x.sinh().item()) == (1, 0)
    assert replaced.grad_fn.name() == "CosBackward0"


def test_autograd_records_nothing_below_itself():
    x = torch.ones(2, requires_grad=True)
    with internals.below_autograd():
        y = x.sin()
    assert y.grad_fn is None


def test_a_wrapper_has_a_geometry_and_answers_ops_itself():
    class Wrapper(torch.Tensor):
        __torch_function__ = internals.disabled_torch_function

        @classmethod
        def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
            return torch.tensor(7.0)

    x = internals.make_wrapper_subclass(Wrapper, (2, 3), (1, 2), 4, dtype=torch.float32, storage_size=1 << 60)
    assert (x.shape, x.stride(), x.storage_offset()) == ((2, 3), (1, 2), 4)
    assert type(x.sum()) is torch.Tensor and x.sum() == 7


def test_aliases_layouts_and_upsampled_sizes_are_as_in_eager():
    x = torch.ones(2, 3, 4, 5).to(memory_format=torch.channels_last)
    assert internals.is_alias_of(x[0], x) and not internals.is_alias_of(x.clone(), x)
    assert internals.suggest_memory_format(x) == torch.channels_last
    assert list(internals.upsampled_size(x.shape, None, [1.5, 1.5])) == [6, 7]


def test_a_module_reads_its_tensors_from_its_tables():
    norm, x = nn.BatchNorm1d(2), torch.ones(2)
    internals.parameter_table(norm)["weight"] = internals.buffer_table(norm)["running_var"] = x
    assert norm.weight is x and norm.running_var is x


def test_a_compiled_module_keeps_its_original():
    layer = nn.ReLU()
    assert internals.uncompiled(torch.compile(layer, backend="eager")) is layer
    assert internals.uncompiled(layer) is layer


def test_nested_arguments_come_apart_and_go_together_again():
    nested = {"a": [1, 2.5], "b": None}
    leaves, structure = internals.tree_flatten(nested)
    assert leaves == internals.tree_leaves(nested) == [1, 2.5, None]
    assert isinstance(structure, internals.TreeSpec) and structure.unflatten(leaves) == nested
    assert internals.tree_map_only(int, str, nested) == {"a": ["1", 2.5], "b": None}
    (key, index), leaf = internals.tree_flatten_with_path(nested)[0][1]
    assert (key.key, index.idx, leaf) == ("a", 1, 2.5)


def test_a_backward_runs_under_the_number_of_its_forward_with_forward_grad_off_inside_a_function():
    seen = {}

    class Probe(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            seen["forward grad"] = internals.is_forward_grad_enabled()
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            seen["node"] = internals.running_autograd_node()
            return grad

    y = Probe.apply(torch.ones((), requires_grad=True))
    newest = internals.newest_autograd_node()
    y.backward()
    assert seen == {"forward grad": False, "node": newest}
    assert internals.running_autograd_node() is None and internals.is_forward_grad_enabled()


def test_a_func_transform_is_noticed():
    scaled = torch.func.grad(lambda x: x * (2 if internals.is_in_func_transform() else 1))
    assert scaled(torch.ones(())) == 2 and not internals.is_in_func_transform()


def test_a_running_module_is_on_the_stack():
    class Probe(nn.Module):
        def forward(self):
            return sys._getframe(1)

    probe = Probe()
    caller = probe()
    assert caller.f_code is internals.MODULE_CALL and caller.f_locals["self"] is probe


def test_a_size_of_ours_is_asked_through_the_forwarding_files_alone():
    files = []

    class Node(internals.SymNodeBase):
        def is_constant(self):
            frame = sys._getframe(1)
            while frame.f_code.co_filename != __file__:
                files.append(frame.f_code.co_filename)
                frame = frame.f_back
            raise LookupError

    with pytest.raises(LookupError):
        torch.SymInt(Node()) + 1
    assert internals.SYM_NODE_FILE in files and set(files) <= set(internals.FORWARDING_FILES)
    node = Node()
    assert repr(torch.SymInt(node)) == repr(node)


def is_causal_mask_detected():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(2, 1, 2), 1, enable_nested_tensor=False)
    seen = {}
    encoder.layers[0].register_forward_pre_hook(lambda layer, args, kwargs: seen.update(kwargs), with_kwargs=True)
    encoder(torch.ones(3, 2), nn.Transformer.generate_square_subsequent_mask(3))
    return seen["is_causal"]


def is_a_written_view_differentiated_by_strides():
    view = torch.ones(2, 2, requires_grad=True).clone()[0]
    view.mul_(2)
    return view.grad_fn.name() == "AsStridedBackward0"


@pytest.mark.parametrize(
    ("setting", "observe", "usual"),
    [
        (internals.views_replayed, is_a_written_view_differentiated_by_strides, True),
        (internals.reported_as_compiling, torch.compiler.is_compiling, False),
        (internals.causal_masks_undetected, is_causal_mask_detected, True),
        (internals.onednn_disabled, lambda: torch.backends.mkldnn.enabled, True),
    ],
)
def test_a_setting_takes_effect_and_is_put_back_after_an_error(setting, observe, usual):
    with pytest.raises(LookupError), setting():
        assert observe() is not usual
        raise LookupError
    assert observe() is usual


def test_a_traced_size_has_an_expression_a_value_and_a_range():
    size = traced_size(5)
    symbol = internals.expression_of(size)
    assert isinstance(size, internals.Symbolic) and internals.expression_of(2 * size) == 2 * symbol
    assert internals.traced_value(2 * size) == 10
    assert not internals.is_known_true(size <= 9)
    internals.check_sizes(size <= 9)
    assert internals.is_known_true(size <= 9)
    assert internals.symbol_ranges(size)[symbol].upper == 9 and internals.value_range(2 * size).upper == 18
    assert internals.traced_value(internals.new_sym_int(symbol, 3)) == 3


def test_an_expression_is_recorded_on_proxies():
    size = traced_size(5)
    formula, symbol = internals.expression_of(torch.sym_int(size / 2) + 1), internals.expression_of(size)
    module = fx.symbolic_trace(lambda n: internals.evaluate_expression(formula, {symbol: n}))
    assert module(9) == 5


def test_aot_autograd_hands_over_a_forward_and_a_backward_graph():
    graphs = []

    def keep(module):
        graphs.append({node.target for node in module.graph.nodes})
        return module

    x = torch.zeros((), requires_grad=True)
    torch.compile(lambda x: x.sin(), backend=internals.aot_backend(keep, keep))(x).backward()
    forward, backward = graphs
    assert aten.sin.default in forward and aten.cos.default in backward and x.grad == 1


def test_a_capture_imports_nothing_that_only_torch_compile_needs(in_python):
    script = """
import sys, decomp
assert "torch" not in sys.modules
import torch
decomp.from_torch(torch.nn.Linear(2, 2), [torch.ones(3, 2)], [{0: "B"}])
print([name for name in ("torch._dynamo", "torch._inductor") if name in sys.modules])
"""
    assert in_python("-c", script).stdout.strip() == "[]"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 4, 3), nn.GroupNorm(2, 4)
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)

    def forward(self, x):
        image = nn.functional.interpolate(self.norm(self.conv(x)).relu_(), scale_factor=2.0, mode="bilinear")
        return self.attention(image.flatten(2).transpose(1, 2)).sin().mean()


def images(count):
    return torch.randn(count, 2, 5, 5, dtype=torch.float64)


def eager_gradients(net, x):
    grads = torch.autograd.grad(net(x), list(net.parameters()))
    return {name: grad for (name, _), grad in zip(net.named_parameters(), grads)}


@pytest.mark.parametrize("is_exported", [False, True])
def test_a_captured_training_step_has_the_gradients_of_eager_at_another_size(is_exported):
    net, x = Net().double(), images(5)
    program = (
        torch.export.export(net, (images(3),), dynamic_shapes=[{0: torch.export.Dim.AUTO}]) if is_exported else net
    )
    step = decomp.from_torch(program, [images(3)], [{0: "B"}], backward=True)
    results = dict(zip(step.output_names, decomp.compile(step, backend="numpy")(x.numpy())))
    for name, grad in eager_gradients(net, x).items():
        np.testing.assert_allclose(results[f"{name}.grad"], grad, atol=1e-12)


def test_torch_compile_gives_the_gradients_of_eager():
    net, x = Net().double(), images(3)
    torch.compile(net, backend=decomp_backend, dynamic=True, options={"backend": "numpy"})(x).backward()
    torch.testing.assert_close({name: each.grad for name, each in net.named_parameters()}, eager_gradients(net, x))


def test_the_decomposition_table_replaces_a_backward_op():
    grad, out = torch.tensor([1.0, 2.0]), torch.tensor([0.5, 0.0])
    module = make_fx(lambda *args: aten.tanh_backward(*args), decomposition_table(), "symbolic")(grad, out)
    assert not module.graph.find_nodes(op="call_function", target=aten.tanh_backward.default)
    assert module(grad, out).tolist() == [0.75, 2.0]

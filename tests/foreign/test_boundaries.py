"""Each outside thing that may change under us is reached through one module."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TORCH_INTERNALS = "decomp/foreign/torch_internals.py"
TORCH_EXPRESSIONS = "decomp/frontends/torch/programs/expressions.py"
#: Documented parts of Python, in spite of their underscores.
STANDARD_NAMES = {"_asdict", "_fields", "_getframe", "_replace"}
#: Private parts of PyTorch, in spite of having none.
UNMARKED_NAMES = {"experimental", "py_kernels", "shape_env"}
SYMPY_HELPERS = {"shape_infer.functions", "to_expr", "from_expr"}


@pytest.fixture(scope="module")
def sources():
    paths = [path for package in ("decomp", "primitives", "shape_infer") for path in (ROOT / package).rglob("*.py")]
    return {path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8") for path in paths}


def nodes_of(source, kind):
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, kind)]


def imports(source):
    """The dotted path of everything that is imported."""
    modules = [alias.name for node in nodes_of(source, ast.Import) for alias in node.names]
    return modules + [
        f"{node.module}.{alias.name}" for node in nodes_of(source, ast.ImportFrom) for alias in node.names
    ]


def is_private(name):
    return name in UNMARKED_NAMES or (name.startswith("_") and not name.endswith("__"))


def is_aten_op(attribute):
    return ast.unparse(attribute.value) in ("aten", "torch.ops.aten")


def class_members(source):
    statements = [statement for node in nodes_of(source, ast.ClassDef) for statement in node.body]
    methods = {each.name for each in statements if isinstance(each, ast.FunctionDef)}
    targets = [target for each in statements if isinstance(each, ast.Assign) for target in each.targets]
    return methods | {each.id for each in targets if isinstance(each, ast.Name)}


def attributes_named_in_text(source):
    calls = [call for call in nodes_of(source, ast.Call) if ast.unparse(call.func) in ("getattr", "setattr", "hasattr")]
    return {call.args[1].value for call in calls if isinstance(call.args[1], ast.Constant)}


def private_names_reached(source):
    """The private names that a module uses and does not own. One that it defines and never uses is another's hook."""
    paths = [path.split(".") for path in imports(source)]
    imported = {part for path in paths if path[0] == "torch" for part in path}
    attributes = [node for node in nodes_of(source, ast.Attribute) if not is_aten_op(node)]
    used = {node.attr for node in attributes} | attributes_named_in_text(source)
    fields = {node.attr for node in attributes if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"}
    members = class_members(source)
    reached = imported | (used - fields - members) | (members - used)
    return set(filter(is_private, reached)) - STANDARD_NAMES


def sympy_reached(source):
    paths = imports(source)
    found = {path for path in paths if path.split(".")[0] == "sympy" or any(each in path for each in SYMPY_HELPERS)}
    attributes = {node.attr for node in nodes_of(source, ast.Attribute) if ast.unparse(node) != "ast.expr"}
    return found | attributes & {"expr", *SYMPY_HELPERS}


def test_one_module_reaches_the_private_api_of_pytorch(sources):
    found = {path: private_names_reached(source) for path, source in sources.items() if "torch" in path + source}
    assert found.pop(TORCH_INTERNALS)
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("import torch._dynamo", {"_dynamo"}),
        ("from torch.utils import _pytree as pytree", {"_pytree"}),
        ("from torch.fx.experimental.sym_node import SymNode", {"experimental"}),
        ("torch._C._is_alias_of(a, b)", {"_C", "_is_alias_of"}),
        ("op._schema.arguments", {"_schema"}),
        ("torch.compiler._is_compiling_flag = True", {"_is_compiling_flag"}),
        ("getattr(module, '_orig_mod', module)", {"_orig_mod"}),
        ("class Mode:\n  def _should_skip_dynamo(cls): ...", {"_should_skip_dynamo"}),
        ("class Layer(nn.Module):\n  def names(self): return self._buffers", {"_buffers"}),
        ("torch.ops.aten._to_copy.default(x.__class__, pair._replace())", set()),
        ("class Ours:\n  def _step(self): self._count = self._step()", set()),
    ],
)
def test_each_way_to_reach_a_private_name_is_seen(source, names):
    assert private_names_reached(source) == names


def test_sympy_stays_behind_shape_infer_but_for_the_expressions_of_pytorch(sources):
    found = {path: sympy_reached(source) for path, source in sources.items() if not path.startswith("shape_infer/")}
    reached = {path: names for path, names in found.items() if names}
    assert reached == {TORCH_EXPRESSIONS: {"sympy"}, TORCH_INTERNALS: {"expr"}}


def test_the_product_does_not_import_unittest(sources):
    suspects = {path: imports(source) for path, source in sources.items() if "unittest" in source}
    assert [path for path, names in suspects.items() if any(name.startswith("unittest") for name in names)] == []


def test_the_verifier_knows_no_frontend(sources):
    paths = [path for name, source in sources.items() if "/verification/" in name for path in imports(source)]
    assert [path for path in paths if path.startswith("decomp.frontends")] == []

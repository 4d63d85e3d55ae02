"""An exported program, in memory or in a file, runs at just the sizes where it is the module, and keeps its ties."""

import io
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export

import decomp
from tests.frontends.torch.compare import assert_close, randn, run

AUTO = {0: Dim.AUTO}


class Function(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, x, y):
        return self.body(x, y)


def reloaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    return torch.export.load(file)


def accepts(graph, *sizes):
    try:
        run(graph, [randn(size) for size in sizes])
    except decomp.ShapeError:
        return False
    return True


def branching_on(condition, **options):
    module = Function(lambda x, y: x.sum() + y.sum() if condition(x.shape[0], y.shape[0]) else x.sum())
    return export(module, (randn(6), randn(9)), dynamic_shapes=(AUTO, AUTO), **options)


CONDITIONS = {
    "remainder": lambda n, m: n % 4 != 0,
    "divisible": lambda n, m: m % 3 == 0,
    "smaller": lambda n, m: n < m,
    "unequal": lambda n, m: n != m,
    "equation": lambda n, m: 3 * n == 2 * m,
    "range": lambda n, m: 4 < n <= 8,
    "product": lambda n, m: n * m > 40 and n**2 < 90,
    "quotient": lambda n, m: m // n == 1,
    "larger": lambda n, m: torch.sym_max(n, m) > 7,
    "either": lambda n, m: (n == 6) | (m > 10),
    "ratio": lambda n, m: n / m < 0.75,
    "scaled": lambda n, m: int(n * 0.7) == 4,
}


@pytest.mark.parametrize("name", CONDITIONS)
def test_a_file_runs_at_just_the_sizes_that_take_the_examples_branch(name, tmp_path):
    torch.export.save(branching_on(CONDITIONS[name]), tmp_path / "program.pt2")
    graph = decomp.load(tmp_path / "program.pt2")
    for sizes in itertools.product(range(2, 13), repeat=2):
        assert accepts(graph, *sizes) == CONDITIONS[name](*sizes), sizes


@pytest.mark.parametrize("options", [{}, {"strict": True}, {"prefer_deferred_runtime_asserts_over_guards": True}])
def test_guards_are_kept_however_the_program_was_traced(options):
    program = branching_on(lambda n, m: n % 4 != 0 and n < m, **options)
    for each in (program, program.run_decompositions({}), reloaded(program)):
        graph = decomp.from_torch(each, dynamic=[{0: "N"}, {0: "M"}])
        assert [accepts(graph, *sizes) for sizes in [(5, 7), (4, 7), (7, 5)]] == [True, False, False]


def test_a_guard_is_named_when_a_run_breaks_it():
    with pytest.raises(decomp.ShapeError, match=r"exported with the guard \(x.size\(\)\[0\] % 4\) != 0"):
        run(decomp.from_torch(branching_on(CONDITIONS["remainder"])), [randn(8), randn(3)])


def test_guards_reach_nested_variadic_and_keyword_arguments():
    class Nested(nn.Module):
        def forward(self, batch, *rest, mask):
            a, b, c = batch["ids"][0], rest[0], mask
            return a.sum() + b.sum() + c.sum() if a.shape[0] < b.shape[0] < c.shape[0] else a

    args, kwargs, shapes = ({"ids": [randn(3)]}, randn(5)), {"mask": randn(7)}, torch.export.ShapesCollection()
    for tensor in (args[0]["ids"][0], args[1], kwargs["mask"]):
        shapes[tensor] = AUTO
    graph = decomp.from_torch(reloaded(export(Nested(), args, kwargs, dynamic_shapes=shapes)))
    assert [accepts(graph, *sizes) for sizes in [(4, 5, 6), (5, 5, 6), (4, 6, 6)]] == [True, False, False]


def test_derived_sizes_keep_their_limits():
    shapes = {0: 2 * Dim("half", min=3, max=5)}, {0: Dim("other", min=1)}
    program = export(Function(lambda x, y: x.sum() + y.sum()), (randn(6), randn(9)), dynamic_shapes=shapes)
    graph = decomp.from_torch(reloaded(program))
    assert [size for size in range(14) if accepts(graph, size, 1)] == [6, 8, 10]
    assert not accepts(graph, 6, 0)


def test_the_guards_of_a_resized_image_and_of_a_sliced_example_let_other_sizes_through():
    module = Function(lambda x, y: F.interpolate(x[None, None], scale_factor=0.7, mode="bilinear").sum() + y.flatten())
    program = export(module, (randn(9, 6), randn(6, 9)[:, :4]), dynamic_shapes=[{0: Dim.AUTO, 1: Dim.AUTO}] * 2)
    inputs = randn(10, 13), randn(3, 5)
    assert_close(run(decomp.from_torch(reloaded(program)), inputs), [module(*inputs)])


def test_a_guard_that_integers_cannot_express_is_refused():
    program = branching_on(lambda n, m: n * 0.3 + m * 0.1 > 1.1)
    with pytest.raises(decomp.UnsupportedOpError, match=r"guard .*0\.3.* cannot check"):
        decomp.from_torch(reloaded(program))


@pytest.mark.parametrize("text", ["open({path!r}, 'w') is None", "L['z'].size()[0] > 2", "9 ** 9 ** 9 > 2", "(("])
def test_a_guards_text_is_never_run(text, tmp_path):
    program = branching_on(CONDITIONS["smaller"])
    program._guards_code = [text.format(path=str(tmp_path / "made"))]
    with pytest.raises(decomp.UnsupportedOpError, match="which a graph cannot check"):
        decomp.from_torch(reloaded(program))
    assert not (tmp_path / "made").exists()


def test_an_assertion_on_elements_is_not_dropped_in_silence():
    def checked(x, y):
        torch._assert_async((x > 0).all())
        return x + y

    with pytest.warns(decomp.CaptureWarning, match="only the example was checked"):
        decomp.from_torch(export(Function(checked), (torch.ones(2), torch.ones(2))))


class Shared(nn.Module):
    """All four have one storage. Only `again` and `gain` are one parameter."""

    def __init__(self):
        super().__init__()
        start = torch.tensor([2.0, 3.0])
        self.gain = self.again = nn.Parameter(start)
        self.shift = nn.Parameter(start)
        self.register_buffer("start", start)

    def forward(self, x):
        return (x * self.gain * self.again + self.shift * self.start).sum()


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("prepare", [lambda program: program, reloaded])
def test_parameters_on_one_storage_stay_two_and_tied_ones_stay_one(prepare, strict):
    x = torch.tensor([1.0, 10.0])
    graph = decomp.from_torch(prepare(export(Shared(), (x,), strict=strict)), backward=True)
    results = {name: value.tolist() for name, value in zip(graph.output_names, run(graph, [x]))}
    tied = "again" if prepare is reloaded and not strict else "gain"  # the name under which such a file reads it
    assert results == {"loss": 107, f"{tied}.grad": [4, 60], "shift.grad": [2, 3], "start.new": [2, 3]}


def test_tied_parameters_in_a_file_go_by_their_first_name():
    layers = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    layers[1].weight = layers[0].weight
    assert tuple(decomp.from_torch(reloaded(export(layers, (torch.ones(2),)))).stored) == ("0.weight",)


class Averaged(nn.Module):
    def __init__(self, teacher):
        super().__init__()
        self.student = nn.Parameter(torch.tensor([2.0, 4.0]))
        self.teacher = nn.Parameter(teacher(self.student.detach()), requires_grad=False)

    def forward(self, x):
        with torch.no_grad():
            self.teacher.lerp_(self.student.detach(), 0.5)
        return (x * self.student * self.teacher).sum()


@pytest.mark.parametrize("prepare", [lambda program: program, lambda program: program.run_decompositions({})])
def test_a_parameter_that_the_program_writes_is_an_output_or_a_warning(prepare):
    program = prepare(export(Averaged(torch.zeros_like), (torch.ones(2),)))
    graph = decomp.from_torch(program, backward=True)
    results = {name: value.tolist() for name, value in zip(graph.output_names, run(graph, [torch.ones(2)]))}
    assert results == {"loss": 10, "student.grad": [1, 2], "teacher.new": [1, 2]}
    with pytest.warns(decomp.CaptureWarning, match="updates teacher"):
        decomp.from_torch(program)


def test_a_write_to_memory_that_two_parameters_share_is_refused():
    with pytest.raises(decomp.UnsupportedOpError, match="teacher, which shares memory with student"):
        decomp.from_torch(export(Averaged(lambda student: student), (torch.ones(2),)), backward=True)


def test_a_write_to_a_buffer_that_holds_part_of_another_is_refused():
    class Overlapping(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("whole", torch.zeros(4))
            self.register_buffer("tail", self.whole[2:])

        def forward(self, x):
            self.whole.add_(1)
            return (self.tail * x).sum()

    with pytest.raises(decomp.UnsupportedOpError, match="whole, which shares memory with tail"):
        decomp.from_torch(export(Overlapping(), (torch.ones(2),)), backward=True)

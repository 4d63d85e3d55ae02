"""An op is one function, traced once for each signature."""

import ml_dtypes
import numpy as np
import pytest

import decomp
import primitives as p
from decomp import DecompError, ShapeError, op, trace
from primitives.checks import expect_shape, known, require
from shape_infer import ge, le


def run(graph, *arrays):
    return decomp.compile(graph, backend="numpy")(*arrays)


def test_a_call_records_one_node_and_a_body_is_traced_once_for_each_signature():
    traced = []

    @op
    def counted_double(x):
        traced.append(str(x.type))
        return x + x

    graph = trace(lambda x, y: [counted_double(counted_double(each)) for each in (x, y)], x="f32[N]", y="f64[N]")
    assert graph.op_counts() == {"counted_double": 4}
    assert decomp.decompose(graph).op_counts() == {"add": 4}
    assert traced == ["f32[N]", "f64[N]"]


def test_attributes_that_hash_alike_are_told_apart():
    @op
    def length_of_repr(x, *, setting):
        return x + len(repr(setting))

    settings = [1, 1.0, True, 0.0, -0.0, (1,), (1.0,), ((True,),), ((1,),), None, "1"]
    graph = trace(lambda x: [length_of_repr(x, setting=each) for each in settings], x="i64[]")
    assert [int(each) for each in run(graph, 0)] == [len(repr(each)) for each in settings]


def test_equal_attributes_share_a_node_however_they_are_spelled():
    @op
    def scaled_by_first(x, *, factors):
        return x * factors[0]

    spellings = [(2, float("nan")), [2, np.nan], (np.int64(2), np.float32("nan"))]
    graph = trace(lambda x: [scaled_by_first(x, factors=each) for each in spellings], x="f32[]")
    assert decomp.decompose(graph, keep={"scaled_by_first"}).op_counts() == {"scaled_by_first": 1}


def test_a_body_does_not_inherit_what_its_first_caller_knew():
    @op
    def first_four(x):
        return x if known(le(x.shape[0], 4)) else x[:4]

    def short(x):
        require(le(x.shape[0], 4))
        return first_four(x)

    assert run(trace(short, x="i64[N]"), [1, 2])[0].tolist() == [1, 2]
    assert run(trace(first_four, x="i64[N]"), np.arange(9))[0].tolist() == [0, 1, 2, 3]


def test_a_bodys_requirements_are_replayed_at_each_use_and_outlive_dead_code():
    @op
    def needs_three(x):
        require(ge(x.shape[0], 3), "It takes three.")
        return x

    for function in (needs_three, needs_three, lambda x: (needs_three(x), x)[1]):
        with pytest.raises(ShapeError, match=r"(?s)needs_three.*It takes three.*N = 2"):
            run(trace(function, x="i64[N]"), [1, 2])
    with pytest.raises(ShapeError, match="It takes three"):
        trace(needs_three, x="i64[2]")


def test_sizes_that_one_graph_equates_stay_apart_in_the_next():
    @op
    def plain_sum(x, y):
        return x + y

    def equated(x, y):
        expect_shape(y, x.shape, "y")
        return plain_sum(x, y)

    assert decomp.decompose(trace(equated, x="i64[A]", y="i64[B]")).op_counts() == {"add": 1}
    assert run(trace(plain_sum, x="i64[A]", y="i64[B]"), [1], [1, 2])[0].tolist() == [2, 3]


def test_one_tensor_passed_twice_does_not_fuse_the_parameters_for_later_calls():
    @op
    def difference_of(x, y):
        return x - y

    graph = trace(lambda x, y: (difference_of(x, x), difference_of(x, y)), x="i64[]", y="i64[]")
    assert run(graph, 5, 3) == (0, 2)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_is_computed_in_f32_and_rounded_once(dtype):
    def there_and_back(x):
        return x + 4096 - 4096

    there_and_back.__name__ += np.dtype(dtype).name
    x = np.ones(1, dtype)
    (result,) = run(trace(op(there_and_back), x=x), x)
    assert (result.dtype, float(result[0])) == (dtype, 1)


def test_ops_that_call_one_another_without_end_are_named():
    @op
    def ping(x):
        return pong(x)

    @op
    def pong(x):
        return ping(x)

    with pytest.raises(DecompError, match="ping -> pong -> ping"):
        trace(ping, x="f32[]")


def test_a_body_cannot_use_a_tensor_that_it_was_not_given():
    def function(x):
        @op
        def closes_over(y):
            return x + y

        return closes_over(x)

    with pytest.raises(DecompError, match="belongs to another trace"):
        trace(function, x="f32[]")


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda x: decomp.ops.amax(), "is missing x"),
        (lambda x: decomp.ops.amax(x, 1), "too many positional"),
        (lambda x: decomp.ops.amax(x, dim=1), "unexpected keyword argument 'dim'"),
        (lambda x: decomp.ops.amax(x, axis=x), "An attribute should be"),
        (lambda x: decomp.ops.amax(x, axis="0"), "should be an integer"),
        (lambda x: decomp.ops.amax(None), "x should be a tensor, but is None"),
    ],
)
def test_a_wrong_call_names_the_op(call, complaint):
    with pytest.raises(DecompError, match=f"(?s)^amax.*{complaint}"):
        trace(call, x="f32[N]")


def test_a_failure_leaves_nothing_behind():
    with pytest.raises(ShapeError):
        trace(lambda x: decomp.ops.amax(x, axis=3), x="f32[N]")
    with pytest.raises(DecompError, match="inside a function"):
        p.iota(3)
    assert trace(decomp.ops.amax, x="f32[N]").op_counts() == {"amax": 1}

"""The conformance kit: another backend against the NumPy meaning of each primitive."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeAlias

from decomp.decomposition.decomposing import decompose
from decomp.decomposition.target import Target, TargetLike
from decomp.demo import training_step
from decomp.runtime.stepping import Stepper
from decomp.verification.examples import in_every_dtype
from decomp.verification.executors import Trial, check_executor
from decomp.verification.form_examples import form_examples
from decomp.verification.inputs.sampler import BRIEF, Effort, expect_seed
from decomp.verification.narrowing import as_if_wide
from decomp.verification.report import Check, Report, merged
from primitives import NAMES, DType, Graph, Node, argsort, cast
from primitives.control import CONTROL
from primitives.ir.op import Op, Trait
from primitives.ir.primitive import PRIMITIVES
from primitives.ir.results import as_results
from primitives.ir.types import Array
from shape_infer import DecompError, UnsupportedOpError

#: From a graph to a function of all its inputs, in order, that returns all its outputs.
Compiler: TypeAlias = Callable[[Graph], Callable[..., Sequence[Array]]]

#: Enough cases to reach each style of values, empty tensors, and a size that takes threads.
_IN_F32 = Effort(cost=24_000_000, at_most=40)
_WHOLE_STEP = "a training step"


def verify_backend(
    backend: Any, *, target: TargetLike = None, dtypes: Iterable[DType | str] = tuple(DType), seed: int = 0
) -> Report:
    """Check a backend on each primitive in each of `dtypes`, and then on a whole training step.

    `backend` is a mapping, module or object with a function `(*arrays, **attributes)` for each primitive that it has.
    Or it is a function that compiles a graph, and `target` says which ops it accepts. The primitives that it lacks are
    checked as `decompose` lowers them. `scan`, `cond` and `read_size` are checked if `target` has them.
    """
    return Report(tuple(backend_checks(backend, target, dtypes, seed)), seed)


def backend_checks(backend: Any, target: TargetLike, dtypes: Iterable[DType | str], seed: int) -> Iterator[Check]:
    seed, wanted = expect_seed(seed), [DType.of(each) for each in ([dtypes] if isinstance(dtypes, str) else dtypes)]
    functions = _functions_of(backend)
    if not functions and not callable(backend):
        raise DecompError(f"A backend is a function that compiles a graph, or has one for each primitive: {backend!r}.")
    compiler = partial(_interpreter, functions) if functions else backend
    own_ops = [PRIMITIVES.get(name, name) for name in functions]
    accepted = Target.of(own_ops if functions and target is None else target)
    is_right = True
    for op in PRIMITIVES.values():
        yield (check := _check_primitive(op, compiler, accepted, wanted, seed))
        is_right &= not check.failure
    for form in CONTROL.values():
        if not functions and target is not None and accepted.has(form) and DType.F32 in wanted:
            yield from merged(
                _check_graph(form.name, x, compiler, accepted, seed, _IN_F32) for x in form_examples(form)
            )
    if is_right and DType.F32 in wanted:
        yield _check_graph(_WHOLE_STEP, training_step(), compiler, accepted, seed, Effort(at_most=4))
    else:
        yield Check.skipped(_WHOLE_STEP, "It needs f32, and every primitive to be right.")


def _functions_of(backend: Any) -> Mapping[str, Callable[..., Array]]:
    if isinstance(backend, Mapping):
        return backend
    return {name: function for name in sorted(NAMES) if callable(function := getattr(backend, name, None))}


def _interpreter(functions: Mapping[str, Callable[..., Array]], graph: Graph) -> Callable[..., Sequence[Array]]:
    stepper = Stepper(graph)

    def step(node: Node, operands: Sequence[Array | None], attrs: Mapping[str, Any]) -> tuple[Any, ...]:
        return as_results(functions[node.op.name](*operands, **attrs))

    def run(*arrays: Array) -> list[Array]:
        sizes = graph.binder.bind({name: array.shape for name, array in zip(graph.inputs, arrays)})
        return stepper.run(arrays, sizes, step)

    return run


def _check_primitive(op: Op, compiler: Compiler, target: Target, dtypes: Sequence[DType], seed: int) -> Check:
    checks, passed, lacking = [], list[str](), list[str]()
    graphs = in_every_dtype(op, dtypes)
    for graph in graphs:
        dtype = _dtype_of(graph)
        effort = _IN_F32 if dtype is DType.F32 and op.name != "cast" else BRIEF
        check = _check_graph(op.name, graph, compiler, target, seed, effort)
        if check.failure:
            return replace(check, notes=(f"Wrong in {dtype}.",))
        checks.append(check)
        (passed if check.cases else lacking).append(str(dtype))
    if not graphs:
        return Check.skipped(op.name, "It takes none of these dtypes.")
    if not passed:
        return Check.failed(op.name, f"{op.name} is missing. {checks[0].notes[0]}")
    note = " ".join(dict.fromkeys(passed)) + ("" if target.has(op) else ", as lowered")
    note += f"; not implemented: {' '.join(dict.fromkeys(lacking))}" if lacking else ""
    return replace(merged(checks)[0], notes=(note,))


def _dtype_of(graph: Graph) -> DType:
    """The dtype that a primitive's example is in."""
    node = graph.nodes[-1]
    changes_dtype = node.op.has(Trait.COMPARISON) or node.op is cast or node.op is argsort
    return (node.operands[0] if changes_dtype else node.output).dtype


def _check_graph(name: str, graph: Graph, compiler: Compiler, target: Target, seed: int, effort: Effort) -> Check:
    try:
        lowered = decompose(graph, target=target)
    except UnsupportedOpError:
        return Check.skipped(name, "No rule leads from it to the ops that the backend has.")
    compiled = cache(lambda: compiler(lowered))

    def run(arrays: Mapping[str, Array]) -> Sequence[Array]:
        copies = {key: array.copy() for key, array in arrays.items()}
        results = as_results(compiled()(*copies.values()))
        if changed := [key for key, array in arrays.items() if array.tobytes() != copies[key].tobytes()]:
            raise DecompError(f"It changed its input {changed[0]}.")
        return results

    trial = Trial.of(graph, seed, effort, rewritten=decompose(lowered), unrestricted=True)
    return check_executor(trial, name, "the backend", as_if_wide(run, lowered, graph), target.compute_dtype)

"""The mutation tester plants real faults, removes them again, and tells what became of each."""

import ast

import decomp
from decomp import ops
from tools.mutants import Experiment, Fate, rule_modules, run_experiment
from tools.mutations import mutations_of

(ACTIVATIONS,) = rule_modules(["activations"])


def mutation(function, new):
    found = mutations_of(ACTIVATIONS)
    return next(each for each in found if each.function.name == function and ast.unparse(each.new) == new)


def leaky_slopes():
    graph = decomp.trace(lambda x: ops.leaky_relu_grad(x, x * 0 + 1, slope=0.5), x="f32[N]")
    return decomp.compile(graph, "numpy")([-1.0, 0.0, 1.0])[0].tolist()


def test_a_fault_is_there_only_while_it_is_planted():
    with mutation("leaky_relu_grad", "x >= 0").planted():
        assert leaky_slopes() == [0.5, 1, 1]
    assert leaky_slopes() == [0.5, 0.5, 1]


def test_each_fault_meets_its_fate():
    faults = [mutation(name, "x >= 0") for name in ("leaky_relu_grad", "leaky_relu", "prelu_grad")]
    experiment = Experiment([ops.leaky_relu], {faults[0].file})
    assert list(map(experiment.fate_of, faults)) == [Fate.CAUGHT, Fate.HARMLESS, Fate.UNREACHED]


def test_a_fault_that_the_verifier_misses_survives(monkeypatch):
    monkeypatch.setattr("tools.mutants.check_call", lambda *_: [])
    fault = mutation("leaky_relu_grad", "x >= 0")
    assert Experiment([ops.leaky_relu], {fault.file}).fate_of(fault) is Fate.SURVIVED


def test_no_fault_in_the_softmaxes_survives():
    fates = run_experiment(rule_modules(["softmaxes"]), [ops.softmax, ops.log_softmax, ops.logsumexp], 20, seed=0)
    missed = [str(each) for each, fate in fates.items() if fate in (Fate.SURVIVED, Fate.UNREACHED)]
    assert len(fates) == 20
    assert missed == []

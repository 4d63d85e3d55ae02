"""Calling a model as its users do: by keyword, with a tokenizer's batch, for more results than the loss."""

import collections
import copy
import pickle
import types

import numpy as np
import pytest
import torch
from torch import nn
from transformers import BatchEncoding, BertConfig, BertForSequenceClassification

import decomp

AXES = {"input_ids": {0: "B", 1: "T"}, "labels": {0: "B"}}


def bert():
    torch.manual_seed(0)
    sizes = dict(vocab_size=20, hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=8)
    return BertForSequenceClassification(BertConfig(**sizes, initializer_range=0.3)).double().eval()


def tokens(rows, length):
    return BatchEncoding({"input_ids": torch.randint(20, (rows, length)), "labels": torch.randint(2, (rows,))})


def run(graph, **tensors):
    return decomp.compile(graph, "numpy")(**{name: x.numpy() for name, x in tensors.items()})


def test_a_fresh_transformer_takes_a_batch_by_keyword_and_keeps_the_outputs_asked_for():
    model, other = bert(), tokens(3, 7)
    twin = copy.deepcopy(model)
    example = BatchEncoding({**tokens(2, 4), "output_hidden_states": True})
    graph = decomp.from_torch(model, kwargs=example, dynamic=AXES, backward=True, outputs=["logits", "hidden_states"])
    assert graph.output_names[-4:] == ("logits", "hidden_states.0", "hidden_states.1", "hidden_states.2")
    assert pickle.dumps(model)

    actual, expected = run(graph, **other), twin(**other, output_hidden_states=True)
    expected.loss.backward()
    np.testing.assert_allclose(actual["logits"], expected.logits.detach(), 1e-9)
    np.testing.assert_allclose(actual["hidden_states.1"], expected.hidden_states[1].detach(), 1e-9)
    np.testing.assert_allclose(actual["classifier.weight.grad"], twin.classifier.weight.grad, 1e-9)
    torch.testing.assert_close(model(**other, output_hidden_states=True).hidden_states, expected.hidden_states)


@pytest.mark.parametrize("kind", [BatchEncoding, collections.UserDict, types.MappingProxyType, dict])
@pytest.mark.parametrize(
    "dynamic", [[{0: "N"}], {"batch": {0: "N"}}, {"batch": {"x": {0: "N"}}}, {"batch.x": {0: "N"}}]
)
def test_any_mapping_is_an_argument_whose_tensors_are_inputs(kind, dynamic):
    x = torch.ones(2)
    batch = kind({"x": x, "power": 3})
    graph = decomp.from_torch(lambda batch: batch["x"] ** batch["power"] * isinstance(batch, kind), [batch], dynamic)
    assert run(graph, **{"batch.x": torch.tensor([1.0, 2, 3])})[0].tolist() == [1, 8, 27]
    assert batch["x"] is x


def test_a_mapping_in_the_place_of_args_is_passed_by_keyword():
    graph = decomp.from_torch(lambda a, *, b: a - b, {"b": torch.ones(1), "a": torch.ones(1)})
    assert run(graph, a=torch.tensor([5.0]), b=torch.tensor([2.0]))[0].tolist() == [3]


def test_a_named_tuple_gives_its_loss_and_its_other_fields():
    pair = collections.namedtuple("Pair", "twice loss")
    graph = decomp.from_torch(lambda x: pair(2 * x, x.sum()), [torch.ones(2)], backward=True, outputs="twice")
    assert graph.output_names == ("loss", "x.grad", "twice")


class Scored(nn.Module):
    def forward(self, tokens, scale=1.0):
        return {"loss": scale * tokens.sum(), "logits": tokens}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kwargs": {"token": torch.ones(2)}}, "token, which the function does not take. Did you mean tokens?"),
        ({"kwargs": {"scale": 2}}, "missing a required argument: 'tokens'"),
        ({"kwargs": [torch.ones(2)]}, "kwargs should map"),
        ({"dynamic": {"token": {0: "N"}}}, "token, which is no argument. Did you mean tokens?"),
        ({"outputs": ["logit"]}, "logit, which is not in the result. Did you mean logits?"),
        ({"outputs": [0]}, "outputs should be names"),
    ],
)
def test_a_misspelt_name_is_refused_with_the_nearest(options, message):
    with pytest.raises(decomp.DecompError, match=message):
        decomp.from_torch(Scored(), **{"kwargs": {"tokens": torch.ones(2)}, "backward": True, **options})


def test_an_exported_program_takes_its_examples_and_axes_by_name():
    example = {"tokens": torch.ones(2)}
    program = torch.export.export(Scored(), (), example, dynamic_shapes={"tokens": {0: torch.export.Dim("n")}})
    graph = decomp.from_torch(program, kwargs=example, dynamic={"tokens": {0: "T"}})
    assert graph.size_names == ("T",) and run(graph, tokens=torch.ones(5))["loss"] == 5


def test_a_model_that_was_given_no_labels_is_told_so():
    with pytest.raises(decomp.ShapeError, match=r"no loss among its entries \(logits\).*labels"):
        decomp.from_torch(bert(), kwargs={"input_ids": tokens(2, 3)["input_ids"]}, backward=True)

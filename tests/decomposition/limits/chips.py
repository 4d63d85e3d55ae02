"""Targets with limits, and running what they give."""

import numpy as np

import decomp
import primitives as p
from primitives.ir.mapping import all_nodes

INDEXING = {"gather", "scatter_add", "window", "fold", "argsort"}


def npu(ops=p.NAMES - INDEXING, **limits):
    return decomp.Target("npu", ops, **{"max_rank": 4, "index_dtype": "i32"} | limits)


def tensors_in(graph):
    return [x for node in all_nodes(graph) for x in (*node.inputs, *node.outputs) if x is not None]


def runner(graph):
    """It takes i64 arrays too."""
    compiled = decomp.compile(graph, "numpy")
    names = [name for name in graph.inputs if name not in graph.stored]

    def run(*arrays, **named):
        given = dict(zip(names, arrays)) | named
        return compiled(**{name: np.asarray(x, graph.inputs[name].dtype.numpy) for name, x in given.items()})

    return run


def rules_in(graph):
    return {name for node in all_nodes(graph) for name in node.origin.rules}

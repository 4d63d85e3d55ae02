"""Ops of any name, whose results show which definition ran."""

import decomp


def multiplier(name, factor):
    def body(x):
        return x * factor

    body.__name__ = name
    return decomp.op(body)


def run(graph, x):
    return [result.tolist() for result in decomp.compile(graph, "numpy")(float(x))]

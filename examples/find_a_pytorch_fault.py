"""Find a wrong decomposition that PyTorch ships, with no hint of where to look.

A compiler that lacks bilinear upsampling gets it from `torch._decomp`. With a scale of 1.1 that rule agrees with
PyTorch's own kernel at the sizes that one would test, but not where the image is too small to grow.
"""

import torch
from torch._decomp import decomposition_table

import decomp
from decomp import ops

aten = torch.ops.aten
SCALE = 1.1


def eager(x):
    return torch.nn.functional.interpolate(torch.from_numpy(x), scale_factor=SCALE, mode="bilinear")


def decomposed(x):
    size = [int(extent * SCALE) for extent in x.shape[2:]]
    return decomposition_table[aten.upsample_bilinear2d.default](torch.from_numpy(x), size, False, SCALE, SCALE)


graph = decomp.trace(lambda x: ops.interpolate(x, scales=(SCALE, SCALE), mode="linear"), x="f32[1, 1, H + 1, W + 1]")
kernel, rule = decomp.verify(graph, against=eager), decomp.verify(graph, against=decomposed)
print(kernel, rule, sep="\n\n")
assert kernel.ok and not rule.ok

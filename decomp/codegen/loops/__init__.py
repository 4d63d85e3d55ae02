"""From a graph of primitives to fused loops.

A value that gets memory is computed by a *stage*: loops around one expression. Any other value is a part of its
readers' expressions, which is all that fusion means here. Stages whose loops match share a *nest*, and nests that work
on the same rows share a *kernel*, which is one C function. What fixed C does, such as a product, is a *library call*.

The passes, in order:

preparing  narrows the graph, with `invariants`, `trimming`, `convolutions` and `pairs`
storing    chooses the values that get memory
staging    makes their stages and library calls, with `reading`, `arranging`, `contractions` and `ranges`
grouping   gathers stages into kernels, with `nests`
in_place   puts the steps in order, so that a trainer's updates can overwrite its inputs
"""

"""The native backend: a graph of primitives becomes fused C kernels, with sizes as run-time arguments.

preparing    widens narrow dtypes, and makes a convolution's padding explicit
storing      chooses the values that get memory; the others are recomputed where they are read
lowering     turns each stored value into stages: loops around one scalar expression
grouping     gathers stages that work on the same rows into kernels
c_program    writes the kernels, and the tables that `include/program.h` runs
libraries    builds that and the fixed C, with the toolchain and through the cache
executable   plans memory for each set of shapes, and calls the libraries
"""

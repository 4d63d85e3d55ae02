"""Choosing inputs: sizes that meet a graph's requirements, and the values on which kernels go wrong."""

"""Composite ops, their gradients, tracing, and the transforms: `grad`, `vjp`, `jvp` and `vmap`."""

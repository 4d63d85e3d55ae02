"""Composite ops, their gradients, tracing, and reverse-mode differentiation to any order."""

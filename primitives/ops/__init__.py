"""The forty primitives, each with its type rule and its NumPy meaning."""

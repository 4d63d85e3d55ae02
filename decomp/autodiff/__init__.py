"""Reverse-mode differentiation of any graph, composite or decomposed, to any order."""

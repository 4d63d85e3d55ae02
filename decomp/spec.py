"""Giving an op the examples and facts by which it is checked."""

from decomp.language.spec import Spec, checked

__all__ = ["Spec", "checked"]

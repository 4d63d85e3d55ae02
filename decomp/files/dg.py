"""A graph that the first release pickled names this function, in this module."""

from decomp.dg.files import _from_text

__all__ = ["_from_text"]

"""Kept only so that old pickles open."""

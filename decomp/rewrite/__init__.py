"""Patterns, rules and how they are matched; and the simplification of graphs."""

"""Graphs from other frameworks."""

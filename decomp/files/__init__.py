"""Graphs on disk: our own `.dg` text, and the way in from other formats."""

"""Plumbing that knows nothing of graphs' ops: paths, text, atomic writes, array files and optional packages."""

"""Plumbing that knows no op: paths, text, atomic writes, array files, optional packages, and a search for sizes."""

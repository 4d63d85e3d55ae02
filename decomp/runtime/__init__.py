"""Running graphs: a NumPy interpreter as the reference, and generated C for speed."""

"""Our sizes behind PyTorch's `SymInt`, and what Python code may ask of them."""

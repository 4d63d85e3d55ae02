"""Branches that a graph keeps both sides of: `torch.cond`, and an `if` on sizes."""

"""The translations that users give to ops, with `decomp.translation`."""

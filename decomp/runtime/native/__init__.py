"""Building the C of `decomp.codegen` with the machine's compiler, through a cache, and calling it."""

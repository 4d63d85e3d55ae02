"""ATen ops as ours, one module for each family. `decomp.frontends.torch.table` says how to write an entry."""

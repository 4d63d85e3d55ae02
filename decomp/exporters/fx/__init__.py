"""Building a `torch.fx.GraphModule`. Importing a module of this package imports PyTorch."""

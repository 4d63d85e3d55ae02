"""Building a `torch.fx.GraphModule`. Each module of this package but `kept` imports PyTorch."""

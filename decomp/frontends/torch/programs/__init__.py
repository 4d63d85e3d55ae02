"""Graphs that PyTorch has captured: FX graphs and exported programs."""

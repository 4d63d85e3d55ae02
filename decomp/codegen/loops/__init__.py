"""From a graph of primitives to fused loops."""

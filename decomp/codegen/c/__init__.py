"""From fused loops to C text."""

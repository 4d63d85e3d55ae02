"""Targets, and the engine that applies rules until a target accepts every node."""

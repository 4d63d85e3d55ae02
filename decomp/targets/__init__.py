"""What a backend accepts, and the lowerings for one that lacks some primitives."""

from decomp.targets.target import Target, TargetLike

__all__ = ["Target", "TargetLike"]

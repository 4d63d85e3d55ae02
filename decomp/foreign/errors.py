"""What a source framework tells the verifier, apart from the rest so that importing it imports no framework."""

from shape_infer import DecompError


class SecondStepDiffers(DecompError):
    """The user's module gave two results for the same tensors, so no graph can agree with it."""

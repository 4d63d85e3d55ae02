"""What capture and its oracle report, apart from the rest so that importing these does not import PyTorch."""

from shape_infer import DecompError


class CaptureWarning(UserWarning):
    """Capture froze or dropped something that can change later steps. The message names it, and the remedy."""


class SecondStepDiffers(DecompError):
    """The user's module gave two results for the same tensors, so no graph can agree with it."""

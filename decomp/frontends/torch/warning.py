"""Capture's warning, apart from the rest so that importing it does not import PyTorch."""


class CaptureWarning(UserWarning):
    """Capture froze or dropped something that can change later steps. The message names it, and the remedy."""

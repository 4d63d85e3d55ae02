"""The errors that all three packages raise."""


class DecompError(Exception):
    """Bad input, or something that we cannot do. The message names the cause."""

    #: The op that was being built or run, and where it came from.
    where: str = ""
    #: The call of a composite op that was refused, with the types of its tensors.
    call: str = ""

    def __str__(self) -> str:
        detail = super().__str__() + (f"\n  The call was {self.call}." if self.call else "")
        return f"{self.where}\n  {detail}" if self.where else detail


class ShapeError(DecompError):
    """Sizes, ranks, dtypes, axes or indices that do not fit."""


class UnsupportedOpError(DecompError):
    """An op, or a form of one, that has no rule or no translation."""


class FormatError(DecompError):
    """Text or a file that cannot be read."""

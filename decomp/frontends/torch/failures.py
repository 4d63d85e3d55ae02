"""Everything that one capture could not translate, gathered into one error."""

from primitives.ir.node import Origin
from shape_infer import UnsupportedOpError

_PLACES_SHOWN = 3


class Failures:
    def __init__(self) -> None:
        self._places: dict[tuple[str, str], dict[str, None]] = {}
        self._first_cause: Exception | None = None

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(self, origin: Origin, problem: str, cause: Exception | None = None) -> None:
        self._places.setdefault((origin.op, problem), {})[origin.place] = None
        self._first_cause = self._first_cause or cause

    def error(self) -> UnsupportedOpError:
        lines = ["These calls cannot be captured from PyTorch:"]
        for (op, problem), places in self._places.items():
            shown = [place for place in places if place][:_PLACES_SHOWN]
            if len(places) > _PLACES_SHOWN:
                shown.append(f"{len(places) - _PLACES_SHOWN} more places")
            lines.append(f"  {op} ({', '.join(shown)}): {problem}" if shown else f"  {op}: {problem}")
        error = UnsupportedOpError("\n".join(lines))
        error.__cause__ = self._first_cause
        return error

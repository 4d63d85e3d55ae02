"""Everything that one capture could not translate, gathered into one error."""

from decomp.frontends.torch.origins import Places, with_line
from primitives.ir.node import Origin
from shape_infer import UnsupportedOpError

_PLACES_SHOWN = 3
TAKES_STATIC_SIZES = "PyTorch cannot run this call with dynamic sizes. Write it in plainer ops, or leave them static."
WHY_NO_VALUE = (
    "a by-product that only PyTorch's own kernels read, or the residuals of lstsq for an example that lacks full rank"
)


class Failures:
    def __init__(self, places: Places) -> None:
        self._running = places
        #: For each op and its problem, the places where it arose, with their lines.
        self._places: dict[tuple[str, str], dict[str, str]] = {}
        self._first_cause: Exception | None = None

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(self, origin: Origin, problem: str, cause: Exception | None = None) -> None:
        self._places.setdefault((origin.op, problem), {}).setdefault(origin.place, self._running.last_line)
        self._first_cause = self._first_cause or cause

    def include(self, other: "Failures") -> None:
        self._places |= other._places

    def error(self) -> UnsupportedOpError:
        lines = ["These calls cannot be captured from PyTorch:"]
        for (op, problem), places in self._places.items():
            shown = [place for place in places if place][:_PLACES_SHOWN]
            if len(places) > _PLACES_SHOWN:
                shown.append(f"{len(places) - _PLACES_SHOWN} more places")
            where = f"{op} ({', '.join(shown)})" if shown else op
            lines.append(f"  {with_line(where, next(iter(places.values())))}: {problem}")
        error = UnsupportedOpError("\n".join(lines))
        error.__cause__ = self._first_cause
        return error

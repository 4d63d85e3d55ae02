"""From a failing case to the smallest and plainest one that still fails."""

from collections.abc import Callable, Iterator

import numpy as np

from decomp.verification.inputs.roles import concrete
from decomp.verification.inputs.sampler import Case, Sampler
from decomp.verification.inputs.sizes import Sizes
from primitives.ir.types import Array

#: What each of the two stages may spend, in the units of `Work.cost`.
_BUDGET = 30_000_000
_REDRAWS = 4
_MOST_EDITED_ONE_BY_ONE = 12


def shrink(case: Case, sampler: Sampler, fails: Callable[[Case], bool]) -> Case:
    """First the sizes, then the values. The result is the last case for which `fails` held."""
    if case.is_refused:
        return case
    for simpler_cases in (_smaller, _plainer):
        spent, improved = 0, True
        while improved and spent < _BUDGET:
            improved = False
            for candidate in filter(None, simpler_cases(case, sampler)):
                spent += candidate.work.cost
                if improved := fails(candidate):
                    case = candidate
                if improved or spent >= _BUDGET:
                    break
    return case


def _smaller(case: Case, sampler: Sampler) -> Iterator[Case | None]:
    """Corners of the case's arrays at smaller sizes, and new draws in its style."""
    rng = np.random.default_rng(sampler.seed)
    seen: list[Sizes] = []
    for wish in _smaller_sizes(case.sizes):
        pinned = [name for name in wish if wish[name] != case.sizes[name]]
        least = 0 if case.work.has_empty else 1
        sizes = sampler.space.near(wish, pinned, at_least=least) if pinned else None
        if sizes is None or sizes in seen or sum(sizes.values()) >= sum(case.sizes.values()):
            continue
        seen.append(sizes)
        shapes = {name: concrete(role.value.shape, sizes) for name, role in sampler.roles.items()}
        for from_end in (False, True):
            corners = {name: _corner(case.arrays[name], shape, from_end) for name, shape in shapes.items()}
            if all(_is_valid(sampler, name, sizes, array, case) for name, array in corners.items()):
                yield sampler.complete(sizes, case.style, corners, case.perturbed)
        yield from (
            sampler.draw(sizes, case.style, rng, case.perturbed) for _ in range(_REDRAWS if sampler.roles else 0)
        )


def _smaller_sizes(sizes: Sizes) -> Iterator[Sizes]:
    for limit in (1, 2, 3):
        yield {name: min(size, limit) for name, size in sizes.items()}
    for name, size in sorted(sizes.items(), key=lambda entry: -entry[1]):
        steps = (1, 2, size // 2, size - size // 8, size - 1)
        yield from ({**sizes, name: smaller} for smaller in steps if 0 < smaller < size)


def _corner(array: Array, shape: tuple[int, ...], from_end: bool) -> Array:
    starts = [max(have - want, 0) * from_end for have, want in zip(array.shape, shape)]
    return np.resize(array[tuple(slice(start, start + want) for start, want in zip(starts, shape))], shape)


def _is_valid(sampler: Sampler, name: str, sizes: Sizes, array: Array, case: Case) -> bool:
    role = sampler.roles[name]
    if role.drawn_by is not None:
        return sizes == case.sizes and array is case.arrays[name]
    palette = sampler.palette(name, sizes)
    if role.value.dtype.is_integer:
        return bool((palette.admits(array) & (array != palette.high) | np.isin(array, palette.kinks)).all())
    return bool(palette.admits(array.astype(np.float64)).all())


def _plainer(case: Case, sampler: Sampler) -> Iterator[Case | None]:
    for name, role in sampler.roles.items():
        array = case.arrays[name]
        for plainer in _plainer_arrays(array) if role.value.dtype.is_float else ():
            if _intricacy(plainer) < _intricacy(array) and _is_valid(sampler, name, case.sizes, plainer, case):
                yield sampler.complete(case.sizes, case.style, {**case.arrays, name: plainer}, case.perturbed)


def _plainer_arrays(array: Array) -> Iterator[Array]:
    wide = array.astype(np.float64)
    # Rounding away from zero makes no new zeros, which would often be a kink of their own.
    whole, eighths = (np.copysign(np.ceil(abs(wide) * parts), wide) / parts for parts in (1, 8))
    options = [np.ones_like(wide), whole, eighths]
    yield from (np.asarray(option).astype(array.dtype) for option in options)
    for place in np.ndindex(array.shape) if array.size <= _MOST_EDITED_ONE_BY_ONE else ():
        for option in options[:2]:
            edited = array.copy()
            edited[place] = option[place]
            yield edited


def _intricacy(array: Array) -> int:
    wide = np.nan_to_num(array.astype(np.float64), nan=0.1, posinf=0.1, neginf=0.1)
    return int(np.count_nonzero(wide != 1) + np.count_nonzero(wide % 1) + np.count_nonzero(wide % 0.125))

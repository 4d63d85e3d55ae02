"""What a foreign name says of the arguments, where its framework's defaults and conventions are not ours."""

import re
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from decomp.cli.kernel.naming import Meant, namesakes_in
from decomp.language.gradients import MASK
from shape_infer import DecompError, normalize_axis

#: The settings that a part of a foreign name stands for. ONNX's names are those with capitals.
_IMPLIED: dict[str, dict[str, Any]] = {
    "[Tt]ranspose": {"transposed": True},
    "_aa(_|$)|antialias": {"antialias": True},
    r"nearest(\dd|_interp)": {"mode": "nearest"},
    r"linear(\dd|_interp)": {"mode": "linear"},
    "nearest_exact": {"mode": "nearest-exact"},
    "lanczos": {"mode": "lanczos"},
    "bicubic": {"mode": "cubic"},
    "relu6": {"kind": "relu6"},
    "safe_softmax": {"safe": True},
    "[Ss]elu": {"alpha": 1.6732632423543772, "scale": 1.0507009873554805},
    "HardSigmoid": {"slope": 0.2},
    "MaxPool|AveragePool": {"stride": 1, "count_include_pad": False},
    "Reduce|Global": {"keepdim": True},
    "ArgMax|ArgMin": {"axis": 0, "keepdim": True},
    "BatchNormalization|no_training|no_update": {"training": False},
}
#: Our defaults are PyTorch's, and these are surely another framework's names.
_NOT_PYTORCHS = re.compile(r"onnx\.|pd_op\.|[A-Z]")


def in_our_terms(name: str, meant: Meant, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of our op. It warns where the name may say more than is known here."""
    if not meant.is_foreign:
        return dict(given)
    named = (each for pattern, each in _IMPLIED.items() if re.search(pattern, name))
    settings = {key: value for each in named for key, value in each.items()} | _from_input(name, given)
    implied = {key: value for key, value in settings.items() if key in meant.ops[0].attribute_names}
    arguments = implied | dict(given) | _respelled(name, given)
    _warn_of_defaults(name, meant, arguments)
    return arguments


def _from_input(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    x = given.get("x")
    if x is None or len(x.shape) < 2:
        return {}
    if "depthwise" in name:
        return {"groups": x.shape[1]}
    return {"axis": tuple(range(2, len(x.shape)))} if "Global" in name else {}


def _respelled(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the given arguments that our op would read in another way."""
    if "embedding_dense" in name and given.get("padding_idx") == -1:
        return {"padding_idx": None}
    if re.search("(Layer|RMS)Normalization", name) and isinstance(given.get("axis"), int) and given.get("x"):
        first = normalize_axis(given["axis"], len(given["x"].shape))
        return {"axis": tuple(range(first, len(given["x"].shape)))}
    if upsample := re.search(r"upsample\w+(\d)d", name):
        has_every_axis = isinstance(given.get("input_size"), tuple) and len(given["input_size"]) == int(upsample[1]) + 2
        return {"input_size": given["input_size"][2:]} if has_every_axis else {}
    if pool := re.search(r"pool(\d)d", name):
        sizes = {key: given[key] for key in ("kernel_size", "output_size") if key in given}
        return {key: _for_each_axis(size, int(pool[1])) for key, size in sizes.items()}
    if (pad := re.search(r"pad(\d)d", name)) and "padding" in given:
        return {"padding": _pairs_from_last_axis(name, given["padding"], int(pad[1]))}
    return {}


def _for_each_axis(setting: Any, count: int) -> tuple[Any, ...]:
    entries = setting if isinstance(setting, tuple) else (setting,)
    return entries * count if len(entries) == 1 else entries


def _pairs_from_last_axis(name: str, padding: Any, rank: int) -> tuple[Any, ...]:
    """PyTorch lists left, right, top, bottom. Pairs are ours already."""
    if isinstance(padding, tuple) and any(isinstance(each, tuple) for each in padding):
        return padding
    amounts = _for_each_axis(padding, 2 * rank)
    if len(amounts) != 2 * rank:
        raise DecompError(f"{name} takes {2 * rank} amounts of padding, from the last axis back, but got {padding}.")
    return tuple(zip(amounts[::2], amounts[1::2]))[::-1]


def _warn_of_defaults(name: str, meant: Meant, settled: Collection[str]) -> None:
    op = meant.ops[0]
    left = [key for key in op.attribute_names if key in op.defaults and key not in (*settled, MASK)]
    defaults = ", ".join(f"{key}={op.defaults[key]}" for key in left)
    advice = f" Check that it has our defaults: {defaults}." if left else ""
    if set(meant.ops).isdisjoint(namesakes_in(name)):
        warnings.warn(f"The kernel is our {meant.name}, which {name} is translated with.{advice}", stacklevel=1)
    elif left and _NOT_PYTORCHS.match(name):
        warnings.warn(f"{name} is our {meant.name}.{advice}", stacklevel=1)

"""The NAME=VALUE arguments of a kernel: types for tensors, and values for attributes."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

from decomp.cli.kernel.naming import Meant
from decomp.language.composite import Composite
from primitives import TensorType
from shape_infer import DecompError, Sym, symbols_in
from shape_infer.errors import did_you_mean
from shape_infer.text import MAX_NESTING, parse_size

#: What the frameworks call the parameters that most ops have.
_OUR_NAMES = {
    "input": "x", "self": "x", "output": "out", "result": "out", "grad": "out_grad", "grad_out": "out_grad",
    "grad_output": "out_grad", "filter": "weight", "dim": "axis", "keepdims": "keepdim", "strides": "stride",
    "paddings": "padding", "dilations": "dilation", "group": "groups", "kernel_shape": "kernel_size",
    "output_size": "size", "epsilon": "eps", "train": "training", "negative_slope": "slope", "threshold": "limit",
    "lambd": "limit", "min_val": "low", "max_val": "high", "is_causal": "causal", "attn_mask": "mask", "X": "x",
    "W": "weight",
}  # fmt: skip
#: In any case, since `padding=SAME` would otherwise name a size.
_WORDS = {
    "true": True, "false": False, "none": None,
    "valid": "valid", "same": "same", "same_upper": "same", "same_lower": "same_lower",
}  # fmt: skip


def tensor_names(meant: Meant) -> list[str]:
    names = [name for op in meant.ops for name in (*op.input_names, op.variadic) if name]
    if meant.op is None:
        names += [f"{name}_grad" for name in result_names(meant.forward)]
    return list(dict.fromkeys(names))


def result_names(op: object) -> tuple[str, ...]:
    return op.output_names if isinstance(op, Composite) else ("out",)


def read_arguments(meant: Meant, typed: Mapping[str, str]) -> dict[str, Any]:
    """By our names, in the order given."""
    tensors = tensor_names(meant)
    known = list(dict.fromkeys([*tensors, *(name for op in meant.ops for name in op.attribute_names)]))
    # A gradient op that has no forward op, and takes only the result, is an elementwise one: `tanh_grad`.
    aliases = (
        _OUR_NAMES | dict.fromkeys(("x", "input", "self"), "out") if tensors == ["out", "out_grad"] else _OUR_NAMES
    )
    texts = {}
    for given, text in typed.items():
        name = given if given in known else aliases.get(given)
        if name not in known:
            raise DecompError(
                f"{meant.name} has no parameter {given}.{did_you_mean(given, known)} It takes: {', '.join(known)}."
            )
        if name in texts:
            raise DecompError(f"{given} is {name}, which is given twice.")
        texts[name] = text
    lists = {op.variadic for op in meant.ops}
    types = {name: _types(name, text, name in lists) for name, text in texts.items() if name in tensors}
    sizes = size_names_in(tuple(types.values()))
    words = {name: text.strip("'\"") for name, text in texts.items() if _takes_only_text(meant, name)}
    read = types | words
    return {name: read[name] if name in read else _attribute(name, text, sizes) for name, text in texts.items()}


def _takes_only_text(meant: Meant, name: str) -> bool:
    """Then `none` is a word, as in `reduction=none`."""
    parameters = [op.signature.parameters[name] for op in meant.ops if name in op.attribute_names]
    kinds = [type(each.default) if each.annotation is each.empty else each.annotation for each in parameters]
    return str in kinds or "str" in kinds


def size_names_in(argument: Any) -> list[str]:
    """In the order of the arguments and of their axes."""
    if isinstance(argument, tuple):  # a type is one too
        return list(dict.fromkeys(name for part in argument for name in size_names_in(part)))
    return sorted(symbols_in(argument)) if isinstance(argument, Sym) else []


def _types(name: str, text: str, is_list: bool) -> Any:
    if text.lower() == "none" and not is_list:
        return None
    try:
        return tuple(TensorType.of(part) for part in _parts(text)) if is_list else TensorType.of(text)
    except DecompError as error:
        example = "f32[N, C], f32[N, D]" if is_list else "f32[N, C]"
        raise DecompError(f'{name} takes a type, in quotes: "{name}={example}". {error}') from None


def _attribute(name: str, text: str, sizes: Collection[str]) -> Any:
    try:
        return _value(text, sizes, 0)
    except DecompError:
        raise DecompError(
            f"Cannot read {name}={text[:80]}. {name} is an attribute, not a tensor. Type a number, true, false, none, "
            f"a word, a size such as 2*H, or a list such as {name}=2,1."
        ) from None


def _value(text: str, sizes: Collection[str], depth: int) -> Any:
    """A word in lower case is text, unless a type has it as a size."""
    text = text.strip()
    if depth > MAX_NESTING:
        raise DecompError("The list is too deep.")
    is_bracketed = _is_one_group(text)
    if is_bracketed or len(_parts(text)) > 1 or text.endswith(","):
        return tuple(_value(part, sizes, depth + 1) for part in _parts(text[1:-1] if is_bracketed else text))
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if quoted := re.fullmatch(r"""(['"])(.*)\1""", text):
        return quoted[2]
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text if re.fullmatch(r"[a-z][\w-]*", text) and text not in sizes else parse_size(text)


def _depths(text: str) -> list[int]:
    """How many brackets are open after each character."""
    return list(accumulate((letter in "([") - (letter in ")]") for letter in text))


def _is_one_group(text: str) -> bool:
    """As `(1, 2)` is, but not `(H + 1)//2`."""
    return text.startswith(("(", "[")) and all(_depths(text)[:-1]) and _depths(text)[-1] == 0


def _parts(text: str) -> list[str]:
    """Split at the commas that no bracket holds. There may be one at the end."""
    commas = [at for at, depth in enumerate(_depths(text)) if depth == 0 and text[at] == ","]
    parts = [text[start + 1 : end] for start, end in pairwise([-1, *commas, len(text)])]
    return parts if parts[-1].strip() else parts[:-1]

"""What the installed Paddle decomposes and differentiates, read from its own files."""

import mmap
import re
from pathlib import Path

from tests.frontends.paddle.programs import paddle

HOME = Path(paddle.__file__).parent


def _declared_ops():
    """The name of each op in the headers of Paddle's dialect, with the interfaces that it has."""
    folder = HOME / "include/paddle/fluid/pir/dialect/operator/ir"
    text = "".join((folder / name).read_text(encoding="utf-8") for name in ("pd_op.h", "manual_op.h"))
    classes = re.findall(r'class [^;{]*?pir::Op<([^{]*)\{.*?"pd_op\.(\w+)"', text, re.DOTALL)
    return [(name.removesuffix("_"), interfaces) for interfaces, name in classes]


def forward_rules():
    return {name for name, interfaces in _declared_ops() if "DecompInterface" in interfaces}


def gradient_ops():
    """Those of the first order."""
    return {name for name, _ in _declared_ops() if re.fullmatch(r"\w+(?<!_double)(?<!_triple)(?<!_grad)_grad", name)}


def gradient_rules():
    """No header lists them, but each logs its name when it is used, so the library holds that message."""
    with (HOME / "base/libpaddle.so").open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as library:
        return {name.decode() for name in re.findall(rb"Call Pir Decomposed backward op (\w+)", library)}

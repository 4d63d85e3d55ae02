"""Writing ONNX."""

from decomp.exporters.onnx.composites import KEPT
from decomp.exporters.spellings import CONTROL_FORMS, format_target

TARGET = format_target("onnx", KEPT | CONTROL_FORMS)

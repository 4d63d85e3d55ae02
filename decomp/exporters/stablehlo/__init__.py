"""Writing StableHLO."""

from decomp.exporters.spellings import CONTROL_FORMS, format_target
from decomp.exporters.stablehlo.composites import KEPT

TARGET = format_target("stablehlo", KEPT | CONTROL_FORMS)

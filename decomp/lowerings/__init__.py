"""Rules that spell a primitive with others. Targets, the exporters and the native backend all choose among them."""

from decomp.lowerings import arithmetic, contractions, convolution, movement, precision, randomness, sequences, windows
from decomp.ops import conv

#: What any target gets for a node that it refuses. An op's rules are tried in this order.
LOWERINGS = (
    *precision.RULES,
    *arithmetic.RULES,
    *movement.RULES,
    *windows.RULES,
    *sequences.RULES,
    *randomness.RULES,
    *convolution.RULES,
    *contractions.RULES,
)
#: For a composite op, the rule that is tried first where a target has that op.
TO_COMPOSITES = {conv: convolution.convolve_by_conv}

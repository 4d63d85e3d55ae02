"""Rules that spell a primitive with others. Targets, the exporters and the native backend all choose among them."""

from decomp.lowerings import (
    arithmetic,
    contractions,
    convolution,
    movement,
    one_hot,
    precision,
    randomness,
    sequences,
    weight_gradients,
    windows,
)
from decomp.ops import conv

#: What any target gets for a node that it refuses. An op's rules are tried in this order.
LOWERINGS = (
    *precision.RULES,
    *arithmetic.RULES,
    *movement.RULES,
    *windows.RULES,
    *sequences.RULES,
    *randomness.RULES,
    *one_hot.RULES,
    convolution.convolve_after_padding,
    weight_gradients.weight_gradient_by_matmul,
    convolution.convolve_by_matmul,
    *contractions.RULES,
)
#: For a composite op, the rule that is tried first where a target has that op.
TO_COMPOSITES = {conv: convolution.convolve_by_conv}

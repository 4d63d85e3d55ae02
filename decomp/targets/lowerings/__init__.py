"""Rules that spell a primitive with others, for a target that lacks it. An op's rules are tried in this order."""

from decomp.targets.lowerings import arithmetic, contractions, movement, precision, sequences

LOWERINGS = (*precision.RULES, *arithmetic.RULES, *movement.RULES, *sequences.RULES, *contractions.RULES)
#: For a composite op, the rule that is tried first where a target has that op.
TO_COMPOSITES = {"conv": contractions.convolve_by_conv}

"""Why a gradient op of Paddle's is in no case. The sweep fails for one that is neither right nor listed here."""

#: For each reason, the ops without their `_grad`.
REASONS = {}

LEFT_OUT = {f"{name}_grad": reason for reason, names in REASONS.items() for name in names.split()}

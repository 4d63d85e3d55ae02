"""How much of each conformance suite is right. The manual gives these figures, and a run below them fails."""

OPINFO_ENTRIES, OPINFO_RIGHT = 540, 532
NODE_CASES = 1575
#: For each way of giving a case's inputs. Most pass axes and shapes as data, where a real model stores them.
NODE_CASES_RIGHT = {"as they come": 1247, "stored": 1271, "dynamic": 1226}
#: For each of Paddle's lists, how many are right, and how many it has.
PADDLE_RIGHT = {"Composite gradient rules": (92, 92), "Composite forward rules": (55, 55), "Gradient ops": (280, 391)}

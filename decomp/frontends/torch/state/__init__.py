"""The Python state around a call: lending it to a run, seeing what changed, and putting it back."""

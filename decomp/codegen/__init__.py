"""From a graph of primitives to C, with sizes as run-time arguments."""

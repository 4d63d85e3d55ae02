"""The graph: types, nodes and values, and how they are recorded, rebuilt and printed. It knows no particular op."""

"""What a backend asks of every node, whatever its op, and the passes that bring a graph within that."""

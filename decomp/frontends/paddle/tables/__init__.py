"""The translations of Paddle ops, a module for each family."""

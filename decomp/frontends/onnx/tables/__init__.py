"""The translations of ONNX ops, a module for each family."""

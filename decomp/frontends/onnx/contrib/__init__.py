"""The translations of the ops that ONNX Runtime adds to the standard, most of which its optimizers write."""

"""The translations of ONNX ops in the forms that they had before opset 7."""

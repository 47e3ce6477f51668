"""A model as an ONNX graph. It is built from the model's plain data, and computes in float64."""

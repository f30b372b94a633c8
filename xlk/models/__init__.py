"""ONNX and TFLite models: read into a graph, simplified by passes, and run as xlk calls."""

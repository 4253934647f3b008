"""A detector as one ONNX graph, which repeats the arithmetic of `Detector.score_table`."""

"""Take a model to flight: ONNX export, and the audit that its protection survives each runtime."""

"""A classifier as an ONNX file: its backbone's graph, in fp32 or int8, and then its top."""

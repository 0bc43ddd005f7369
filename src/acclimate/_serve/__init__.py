"""The HTTP service. With a deployment or an ONNX file, nothing here imports torch.

A request passes `gate`, is taken in by `intake`, parsed by `uploads` and decoded by `sources`. `app` joins these steps.
"""

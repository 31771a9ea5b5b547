"""ONNX files and sessions. Importing these modules loads ONNX Runtime."""

from importlib.util import find_spec

if find_spec("onnx") is None or find_spec("onnxruntime") is None:
    raise ImportError("an ONNX policy needs ONNX Runtime; install mcp-gym with the [onnx] extra")

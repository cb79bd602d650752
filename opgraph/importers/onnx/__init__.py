"""The ONNX importer."""

from opgraph.importers.onnx.importer import load_onnx

__all__ = ["load_onnx"]

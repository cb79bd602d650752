"""The TensorFlow importer. It reads the protos of `tensorboard`, and never imports TensorFlow."""

from opgraph.importers.tensorflow.importer import load_tensorflow

__all__ = ["load_tensorflow"]

"""The immutable description of a computation: dims, dtypes, descriptors, nodes and graphs."""

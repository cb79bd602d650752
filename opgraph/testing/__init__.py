"""The conformance suite, which tells whether a backend computes and behaves as it must."""

from opgraph.testing.report import Report, Result
from opgraph.testing.suite import check_backend

__all__ = ["Report", "Result", "check_backend"]

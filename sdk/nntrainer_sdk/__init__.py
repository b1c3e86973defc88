"""For plugin authors: the conformance suite, the project scaffold, and the C header."""

from nntrainer_core import Example
from nntrainer_sdk.conformance.golden import Golden
from nntrainer_sdk.conformance.in_pytest import benchmark_tests, conformance_tests
from nntrainer_sdk.conformance.suite import Report, Result, check

__all__ = [
    "Example",
    "Golden",
    "Report",
    "Result",
    "benchmark_tests",
    "check",
    "conformance_tests",
]

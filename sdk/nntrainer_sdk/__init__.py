"""For plugin authors: the conformance suite, the project scaffold, and the C header."""

from pathlib import Path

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
    "get_include",
]


def get_include() -> str:
    """The folder that holds `nntrainer_plugin.h`, for a C compiler's -I."""
    return str(Path(__file__).with_name("include"))

"""More types for nntrainer-core. Models find them by name, so nothing here needs importing."""

from pathlib import Path

LIBRARY = Path(__file__).with_name("libcontrib")  # the build chooses the suffix

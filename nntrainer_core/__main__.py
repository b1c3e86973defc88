"""`python -m nntrainer_core` is the `nntrainer` command."""

import sys

from nntrainer_core.cli import main

if __name__ == "__main__":
    sys.exit(main())

"""Score a checkpoint on its own held-out data, and fail if the accuracy is too low."""

import argparse
import sys

import nntrainer_core as nn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("least", type=float, help="from 0 to 1")
    args = parser.parse_args()

    score = nn.Model.load(args.checkpoint, optimizer=None).evaluate()
    accuracy = score.accuracy or 0.0
    found = f"{args.checkpoint} is right on {accuracy:.2%} of {score.samples:,} held-out samples"
    if accuracy < args.least:
        sys.exit(f"{found}, but it needs {args.least:.0%}.")
    print(f"{found}.")


if __name__ == "__main__":
    main()

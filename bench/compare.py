"""Time a training step here and in PyTorch, side by side, and if asked in its other peers."""

import argparse
from statistics import geometric_mean

from turns import (
    MODELS,
    SEVEN,
    Results,
    common_parser,
    ours,
    peer,
    print_table,
    pytorch,
    take_turns,
)


def compare(model: str, args: argparse.Namespace) -> Results:
    always = {"nntrainer": ours(model, args), **pytorch(model, args)}
    # These two spend most of their time starting, so they take a turn in the first round alone.
    once = {}
    if args.keras_python and model in SEVEN:
        once["torch.compile"] = peer("torch-compile", args.peer_python, model, args)
        once["Keras"] = peer("keras", args.keras_python, model, args)
    return take_turns(model, [always | once, *[always] * (args.rounds - 1)])


def speed_ratio(results: Results) -> float:
    return results.median(results.pytorch) / results.median("nntrainer")


def row(model: str, results: Results, args: argparse.Namespace) -> dict[str, str]:
    def ms(contender: str) -> str:
        return f"{results.median(contender):.4g}" if contender in results.runs else "-"

    cells = {"model": model, "ms": ms("nntrainer"), "PyTorch": ms(results.pytorch)}
    if args.keras_python:
        cells |= {name: ms(name) for name in ("torch.compile", "Keras")}
    cells["speed ratio"] = f"{speed_ratio(results):.2f}"
    peak_mib, rival_mib = (results.median(n, "peak_mib") for n in ("nntrainer", results.pytorch))
    arena_bytes = results.median("nntrainer", "arena_bytes")
    return cells | {
        "peak MiB": f"{peak_mib:.0f}",
        "PyTorch MiB": f"{rival_mib:.0f}",
        "memory ratio": f"{peak_mib / rival_mib:.2f}",
        "arena MiB": f"{arena_bytes / 2**20:.1f}",
        "over bound": f"{arena_bytes / results.median('nntrainer', 'lower_bound_bytes'):.3f}",
    }


def main() -> None:
    parser = common_parser(__doc__)
    parser.add_argument("models", nargs="*", help=f"by default all: {', '.join(MODELS)}")
    parser.add_argument("--peer-python", required=True, help="a Python that has torch")
    parser.add_argument("--keras-python", help="one that has Keras: adds it, and torch.compile")
    args = parser.parse_args()
    if unknown := set(args.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)}. Choose from: {', '.join(MODELS)}.")

    results = {
        model: compare(model, args) for model in args.models or dict.fromkeys([*SEVEN, *MODELS])
    }
    print_table([row(model, each, args) for model, each in results.items()], args)
    print("\nRatios are against PyTorch's faster layout.")
    if results.keys() >= set(SEVEN):
        mean = geometric_mean(speed_ratio(results[model]) for model in SEVEN)
        print(f"Geometric mean of the speed ratios of {', '.join(SEVEN)}: {mean:.2f}")


if __name__ == "__main__":
    main()

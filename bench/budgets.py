"""Time and memory under budgets, beside PyTorch with and without activation checkpointing."""

import argparse
from collections.abc import Iterator

from turns import SEVEN, common_parser, ours, peer, print_table, pytorch, take_turns

# For each model, its budgets in MiB, each with whether it may swap.
BUDGETS = {
    "mlp": [(64, True)],
    "resnet18": [(240, False), (64, True)],
    "finetune": [(56, False)],
    "transformer": [(80, False)],
}


def rows(model: str, args: argparse.Namespace) -> Iterator[dict[str, str]]:
    own = {"no budget": ours(model, args)}
    for mib, swaps in BUDGETS.get(model, ()):
        flags = ["--memory-budget", f"{mib}MiB", *["--swap-dir", args.swap_dir] * swaps]
        own[f"{mib} MiB{', swap' * swaps}"] = ours(model, args, *flags)
    checkpointed = {
        "PyTorch, checkpointed": peer("torch-checkpoint", args.peer_python, model, args)
    }
    always = own | pytorch(model, args)
    results = take_turns(model, [always | checkpointed, *[always] * (args.rounds - 1)])

    for name in (*own, results.pytorch, *checkpointed):
        step_ms, peak_mib = results.median(name), results.median(name, "peak_mib")
        run, plain = results.runs[name][0], "no budget" if name in own else results.pytorch
        yield {
            "model": model,
            "run": "PyTorch" if name == results.pytorch else name,
            "arena MiB": f"{run['arena_bytes'] / 2**20:.1f}" if name in own else "-",
            "peak MiB": f"{peak_mib:.0f}",
            "after import": f"{peak_mib - results.median(name, 'import_mib'):.0f}",
            "ms": f"{step_ms:.4g}",
            "slowdown": f"{step_ms / results.median(plain):.2f}",
            "expected": f"{run['expected_slowdown']:.2f}" if name in own else "-",
            "written MiB": f"{run['written_bytes'] / 2**20:.0f}" if name in own else "-",
        }


def main() -> None:
    parser = common_parser(__doc__)
    parser.add_argument("models", nargs="*", help=f"by default {', '.join(SEVEN)}")
    parser.add_argument("--peer-python", required=True, help="a Python that has torch")
    parser.add_argument("--swap-dir", default=".", help="a folder on storage, not in memory")
    args = parser.parse_args()
    if unknown := set(args.models) - set(SEVEN):
        parser.error(f"there is no model {min(unknown)}. Choose from: {', '.join(SEVEN)}.")
    print_table([row for model in args.models or SEVEN for row in rows(model, args)], args)


if __name__ == "__main__":
    main()

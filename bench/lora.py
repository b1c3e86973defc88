"""The recipe of examples/lora.py here and in PyTorch with peft, and a head alone.

Each runs in a fresh process, from its imports to its score on the test set.
"""

import json
import math
import runpy
import sys
import time

from turns import HERE, print_table, take_turns

EXAMPLE = runpy.run_path(str(HERE.parent / "examples" / "lora.py"))


def run_ours(args, steps):
    from nntrainer_plugins.commands.bench import _peak_mib

    keys = {"seed": args.seed, "threads": args.threads, "memory_budget": args.memory_budget}
    model = EXAMPLE["with_lora"](args.encoder, args.folder, steps, **keys)
    start = time.perf_counter()
    accuracy = model.fit(epochs=args.epochs).test.accuracy
    return {
        "accuracy": accuracy,
        "trained": sum(weight.size for weight in model.plan().optimizers),
        "step_ms": 1000 * (time.perf_counter() - start) / steps,
        "peak_mib": _peak_mib(),
    }


def main():
    parser = EXAMPLE["arguments"](__doc__)
    parser.add_argument("--peer-python", help="one that has torch, transformers and peft")
    parser.add_argument("--memory-budget", help="for our run")
    parser.add_argument("--worker", action="store_true", help="make our run, and print its JSON")
    parser.set_defaults(threads=2, rounds=1)
    args = parser.parse_args()
    steps = args.epochs * math.ceil(args.train * len(EXAMPLE["FILES"]) / EXAMPLE["BATCH_SIZE"])
    if args.worker:
        print(json.dumps(run_ours(args, steps)))
        return

    tables = EXAMPLE["write_tables"](args.fortunes, args.folder, args.train, args.test)
    contenders = {"nntrainer": [sys.executable, __file__, *sys.argv[1:], "--worker"]}
    if args.peer_python:
        constants = ("FILES", "TOKENS", "BATCH_SIZE", "RANK", "ALPHA", "RATE", "HEAD_FACTOR")
        recipe = {name.lower(): EXAMPLE[name] for name in constants} | vars(args)
        text = json.dumps(recipe | {"steps": steps}, default=str)
        contenders["PyTorch with peft"] = [args.peer_python, HERE / "lora_peer.py", text]
    rows, peaks = [], []
    for name, command in contenders.items():
        start = time.perf_counter()
        (run,) = take_turns("LoRA", [{name: command}]).runs[name]
        peaks.append(run["peak_mib"])
        rows.append(
            {
                "LoRA in": name,
                "trained values": f"{run['trained']:,}",
                "accuracy": f"{run['accuracy']:.1%}",
                "process s": f"{time.perf_counter() - start:.1f}",
                "peak MiB": f"{run['peak_mib']:.0f}",
            }
        )
    print_table(rows, args)
    if args.peer_python:
        print(f"\nOur peak memory over that of torch {run['version']}: {peaks[0] / peaks[1]:.2f}")
    alone = EXAMPLE["head_alone"](args.encoder, tables, seed=args.seed, threads=args.threads)
    print(f"A head alone, at its best epoch: {alone:.1%}")


if __name__ == "__main__":
    main()

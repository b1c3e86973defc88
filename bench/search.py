"""The CPU time that planning takes under a budget, on graphs of a thousand nodes.

python bench/search.py [--swap-dir DIR] [chain] [residual]
"""

import argparse
import time

import nntrainer_core as nn


def chain() -> list[nn.Layer]:
    """Each layer and its activation are two nodes."""
    return [nn.layer("fully_connected", unit=64, activation="tanh") for _ in range(500)]


def residual() -> list[nn.Layer]:
    layers = []
    for i in range(250):
        layers += [
            nn.layer("fully_connected", unit=64, activation="tanh"),
            nn.layer("fully_connected", name=f"branch{i}", unit=64),
            nn.layer("addition", name=f"x{i + 1}", input_layers=[f"x{i}", f"branch{i}"]),
        ]
    return layers


GRAPHS = {graph.__name__: graph for graph in (chain, residual)}


def arena_bytes(graph: str, title: str, budget: int | str | None, swap_dir: str | None) -> int:
    model = nn.Model(
        [nn.layer("input", name="x0", input_shape=64), *GRAPHS[graph]()],
        loss="mse",
        optimizer="sgd",
        batch_size=256,
        threads=2,
        memory_budget=budget,
        swap_dir=swap_dir,
    )
    start = time.process_time()
    plan = model.plan()
    print(
        f"{graph}, {title}{', swap' * bool(swap_dir)}: {time.process_time() - start:.1f} s for "
        f"{plan.arena_bytes / 2**20:.2f} MiB, expected slowdown {plan.expected_slowdown:.2f}",
        flush=True,
    )
    return plan.arena_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", metavar="GRAPH", help=", ".join(GRAPHS))
    parser.add_argument("--swap-dir", default=".", help="planning writes nothing there")
    args = parser.parse_args()
    if unknown := set(args.graphs) - GRAPHS.keys():
        parser.error(f"there is no graph {unknown.pop()}")
    for graph in args.graphs or GRAPHS:
        whole_bytes = arena_bytes(graph, "no budget", None, None)
        for swap_dir in None, args.swap_dir:
            arena_bytes(graph, "half of that arena", whole_bytes // 2, swap_dir)
            least_bytes = arena_bytes(graph, "min", "min", swap_dir)
            arena_bytes(graph, "5% over min", least_bytes * 21 // 20, swap_dir)


if __name__ == "__main__":
    main()

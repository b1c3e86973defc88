#!/usr/bin/env python3
"""Time one training step of a model in models/ on a peer framework, in this process.

    peer.py MODEL.ini [--peer torch|torch-nhwc|torch-compile|keras|...] [--threads N]

Prints one JSON line: median milliseconds a step, and resident memory in MiB after the
import and at its peak. Only the layer types that models/ uses are understood.
"""

import argparse
import configparser
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SETTINGS = {"Model", "Optimizer", "LearningRateScheduler"}


@dataclass
class Node:
    name: str
    type: str
    inputs: list[str]
    props: configparser.SectionProxy

    def ints(self, key: str, default: str = "") -> tuple[int, ...]:
        return tuple(int(v) for v in self.props.get(key, default).replace(":", ",").split(","))

    def pair(self, key: str, neutral: int) -> tuple[int, ...]:
        """A window's height and width. conv1d states only the width."""
        return (neutral, *self.ints(key, f"{neutral},{neutral}"))[-2:]

    @property
    def trainable(self) -> bool:
        return self.props.getboolean("trainable", True)


@dataclass
class Workload:
    nodes: list[Node]
    batch: int
    optimizer: str
    learning_rate: float


def read(path: Path) -> Workload:
    ini = configparser.ConfigParser()
    ini.read(path)
    nodes: list[Node] = []
    for name in (s for s in ini.sections() if s not in SETTINGS):
        sources = ini[name].get("input_layers", nodes[-1].name if nodes else "")
        nodes.append(Node(name, ini[name]["type"], sources.replace(",", " ").split(), ini[name]))
    rate = ini["LearningRateScheduler"].getfloat("learning_rate")
    return Workload(nodes, ini["Model"].getint("batch_size"), ini["Optimizer"]["type"], rate)


def segments(nodes: list[Node]) -> list[list[Node]]:
    """About sqrt(n) runs of nodes, each starting with the last of the run before it.

    They end only where a single value is live, as activation checkpointing needs.
    """
    last_use = {source: i for i, node in enumerate(nodes) for source in node.inputs}
    runs, start, reach = [], 0, 0
    for i, node in enumerate(nodes):
        if i == len(nodes) - 1 or (reach <= i and i - start >= len(nodes) ** 0.5):
            runs.append(nodes[start : i + 1])
            start = i
        reach = max(reach, last_use.get(node.name, i))
    return runs


def resident_mib(field: str) -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return round(int(status[field].split()[0]) / 1024, 1)


def torch_step(work: Workload, peer: str, threads: int) -> tuple[Callable[[], float], float]:
    import torch
    from torch import nn

    imported = resident_mib("VmRSS")
    torch.set_num_threads(threads)

    class SequenceLayer(nn.Module):
        def __init__(self, node: Node, width: int) -> None:
            super().__init__()
            self.all_steps = node.props.getboolean("return_sequences", False)
            kind = {"lstm": nn.LSTM, "gru": nn.GRU}[node.type]
            self.cells = kind(width, node.props.getint("unit"), batch_first=True)

        def forward(self, x):
            y = self.cells(x)[0]
            return y if self.all_steps else y[:, -1]

    class SelfAttention(nn.Module):
        def __init__(self, node: Node, width: int) -> None:
            super().__init__()
            self.heads = nn.MultiheadAttention(
                width, node.props.getint("num_heads"), batch_first=True
            )

        def forward(self, q, k, v):
            return self.heads(q, k, v, need_weights=False)[0]

    def make(node: Node, x):
        match node.type:
            case "conv1d" | "conv2d":
                # Conv1d has no channels-last form, so a row of height 1 gives PyTorch both layouts.
                return nn.Conv2d(
                    x.shape[1],
                    node.props.getint("filters"),
                    node.pair("kernel_size", 1),
                    node.pair("stride", 1),
                    node.pair("padding", 0),
                    groups=node.props.getint("groups", 1),
                    bias=not node.props.getboolean("disable_bias", False),
                )
            case "pooling2d" if node.props["pooling"] == "max":
                return nn.MaxPool2d(
                    node.ints("pool_size"), node.ints("stride"), node.pair("padding", 0)
                )
            case "pooling2d":
                return nn.AdaptiveAvgPool2d(1)
            case "batch_normalization":
                return (nn.BatchNorm2d if x.dim() == 4 else nn.BatchNorm1d)(x.shape[1])
            case "layer_normalization":
                return nn.LayerNorm(x.shape[-1])
            case "fully_connected":
                return nn.Linear(x.shape[-1], node.props.getint("unit"))
            case "flatten":
                return nn.Flatten()
            case "lstm" | "gru":
                return SequenceLayer(node, x.shape[-1])
            case "multi_head_attention":
                return SelfAttention(node, x.shape[-1])
            case "addition":
                return lambda a, b: a + b
            case "reduce_mean":
                return lambda a: a.mean(1)
        raise ValueError(f"[{node.name}] has a type that this script does not know: {node.type}")

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.steps = {}
            self.last_use = {source: node.name for node in work.nodes for source in node.inputs}

        def forward(self, x):
            if peer != "torch-checkpoint" or not torch.is_grad_enabled():
                return self.through(work.nodes, x)
            *dropped, kept = segments(work.nodes)
            for nodes in dropped:
                x = torch.utils.checkpoint.checkpoint(self.through, nodes, x, use_reentrant=False)
            return self.through(kept, x)

        def through(self, nodes: list[Node], x):
            """x is the first node's result."""
            values = {nodes[0].name: x}
            for node in nodes[1:]:
                args = [values[source] for source in node.inputs]
                if node.name not in self.steps:
                    layer = self.steps[node.name] = make(node, args[0])
                    if isinstance(layer, nn.Module):
                        self.add_module(
                            node.name, layer.requires_grad_(node.trainable).train(node.trainable)
                        )
                y = self.steps[node.name](*args)
                values = {k: v for k, v in values.items() if self.last_use[k] != node.name}
                values[node.name] = rectified[node.name](y) if node.name in rectified else y
            return y

    kinds = {"relu": torch.relu_, "relu6": nn.ReLU6(inplace=True)}
    rectified = {n.name: kinds[k] for n in work.nodes if (k := n.props.get("activation")) in kinds}
    channels, height, width = work.nodes[0].ints("input_shape")
    is_image = any(node.type.startswith("conv") for node in work.nodes)
    shape = (channels, height, width) if is_image else (height, width) if height > 1 else (width,)
    x = torch.rand(work.batch, *shape)
    net = Net()
    with torch.no_grad():
        labels = torch.randint(net(x[:2]).shape[-1], (work.batch,))
    if is_image and peer != "torch":
        net, x = net.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    kind = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[work.optimizer]
    optimizer = kind(
        [p for p in net.parameters() if p.requires_grad], work.learning_rate, fused=True
    )
    run = torch.compile(net) if peer == "torch-compile" else net

    def step() -> float:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=peer == "torch-bf16"):
            loss = nn.functional.cross_entropy(run(x), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, imported


def keras_step(work: Workload, threads: int) -> tuple[Callable[[], float], float]:
    import keras
    import numpy as np
    import tensorflow as tf
    from keras import layers

    imported = resident_mib("VmRSS")
    tf.config.threading.set_intra_op_parallelism_threads(threads)

    def apply(node: Node, args):
        x, flags = args[0], {"trainable": node.trainable}
        padding = "same" if any(node.pair("padding", 0)) else "valid"
        match node.type:
            case "conv2d" if node.props.getint("groups", 1) == x.shape[-1] > 1:
                return layers.DepthwiseConv2D(
                    node.pair("kernel_size", 1),
                    node.pair("stride", 1),
                    padding,
                    node.props.getint("filters") // x.shape[-1],
                    use_bias=not node.props.getboolean("disable_bias", False),
                    **flags,
                )(x)
            case "conv1d" | "conv2d":
                return layers.Conv2D(
                    node.props.getint("filters"),
                    node.pair("kernel_size", 1),
                    node.pair("stride", 1),
                    padding,
                    groups=node.props.getint("groups", 1),
                    use_bias=not node.props.getboolean("disable_bias", False),
                    **flags,
                )(x)
            case "pooling2d" if node.props["pooling"] == "max":
                return layers.MaxPooling2D(node.ints("pool_size"), node.ints("stride"), padding)(x)
            case "pooling2d":
                return layers.GlobalAveragePooling2D()(x)
            case "batch_normalization":
                return layers.BatchNormalization(**flags)(x)
            case "layer_normalization":
                return layers.LayerNormalization()(x)
            case "fully_connected":
                return layers.Dense(node.props.getint("unit"))(x)
            case "flatten":
                return layers.Flatten()(x)
            case "lstm" | "gru":
                all_steps = node.props.getboolean("return_sequences", False)
                kind = {"lstm": layers.LSTM, "gru": layers.GRU}[node.type]
                return kind(node.props.getint("unit"), return_sequences=all_steps)(x)
            case "multi_head_attention":
                heads = node.props.getint("num_heads")
                return layers.MultiHeadAttention(heads, x.shape[-1] // heads)(x, x)
            case "addition":
                return layers.Add()(args)
            case "reduce_mean":
                return layers.GlobalAveragePooling1D()(x)
        raise ValueError(f"[{node.name}] has a type that this script does not know: {node.type}")

    channels, height, width = work.nodes[0].ints("input_shape")
    is_image = any(node.type.startswith("conv") for node in work.nodes)
    shape = (height, width, channels) if is_image else (height, width) if height > 1 else (width,)
    values = {work.nodes[0].name: keras.Input(shape, work.batch)}
    for node in work.nodes[1:]:
        y = apply(node, [values[source] for source in node.inputs])
        kind = node.props.get("activation")
        values[node.name] = layers.Activation(kind)(y) if kind in ("relu", "relu6") else y
    model = keras.Model(values[work.nodes[0].name], y)
    kind = {"adam": keras.optimizers.Adam, "sgd": keras.optimizers.SGD}[work.optimizer]
    model.compile(
        kind(work.learning_rate), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    x = np.random.rand(work.batch, *shape).astype("float32")
    labels = np.random.randint(y.shape[-1], size=work.batch)
    return lambda: float(model.train_on_batch(x, labels)), imported


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "--peer",
        default="torch",
        choices=["torch", "torch-nhwc", "torch-compile", "torch-checkpoint", "torch-bf16", "keras"],
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=3, help="time to spend after the warm-up")
    args = parser.parse_args()

    work = read(args.model)
    if args.peer == "keras":
        step, imported = keras_step(work, args.threads)
    else:
        step, imported = torch_step(work, args.peer, args.threads)
    step(), step()
    times: list[float] = []
    while len(times) < 5 or (sum(times) < args.seconds and len(times) < 200):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    print(
        json.dumps(
            {
                "model": args.model.stem,
                "peer": args.peer,
                "threads": args.threads,
                "step_ms": round(1e3 * statistics.median(times), 2),
                "import_mib": imported,
                "peak_mib": resident_mib("VmHWM"),
            }
        )
    )


if __name__ == "__main__":
    main()

"""Prediction at batch 1, here and in ONNX Runtime, with the same weights and the same answer."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import peer
from turns import MODELS, common_parser, print_table, take_turns

import nntrainer_core as nn

CONTENDERS = ("nntrainer", "onnxruntime")


def as_onnx(name: str, model: nn.Model) -> bytes:
    """Only the layer types of lenet and resnet18 are understood."""
    from onnx import TensorProto, helper, numpy_helper

    first, *rest = peer.read(MODELS[name]).nodes
    described = {layer.name: layer for layer in model.description.layers}
    nodes, tensors = [], []

    def weights(node: peer.Node, *keys: str) -> list[str]:
        names = [f"{node.name}/{key}" for key in keys if f"{node.name}/{key}" in model.weights]
        tensors.extend(numpy_helper.from_array(model.weights[each], each) for each in names)
        return names

    for node in rest:
        inputs, keywords = node.inputs, dict[str, Any]()
        match node.type, node.props.get("pooling"):
            case "conv2d", _:
                operator, inputs = "Conv", inputs + weights(node, "filter", "bias")
                keywords = {"strides": node.pair("stride", 1), "pads": node.pair("padding", 0) * 2}
            case "batch_normalization", _:
                statistics = weights(node, "gamma", "beta", "moving_mean", "moving_variance")
                operator, inputs = "BatchNormalization", inputs + statistics
                keywords = {"epsilon": described[node.name].epsilon}
            case "fully_connected", _:
                operator, inputs = "Gemm", inputs + weights(node, "weight", "bias")
            case "pooling2d", "max":
                operator = "MaxPool"
                keywords = {"kernel_shape": node.ints("pool_size"), "strides": node.ints("stride")}
            case kind, _:
                operators = {"pooling2d": "GlobalAveragePool", "addition": "Add"}
                operator = operators.get(kind, kind.title())
        activation = node.props.get("activation")
        result = f"{node.name}/raw" if activation else node.name
        nodes.append(helper.make_node(operator, inputs, [result], **keywords))
        if activation:
            nodes.append(helper.make_node(activation.title(), [result], [node.name]))
    shape = (1, *first.ints("input_shape"))
    source = helper.make_tensor_value_info(first.name, TensorProto.FLOAT, shape)
    output = helper.make_tensor_value_info(rest[-1].name, TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, name, [source], [output], tensors)
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, ir_version=9, opset_imports=opsets).SerializeToString()


def predictor(contender: str, name: str, threads: int) -> Callable[[], Any]:
    model = nn.Model.load(MODELS[name], threads=threads, batch_size=1, optimizer=None)
    x = np.random.default_rng(0).random((1, *model.inputs[0].shape.sample), np.float32)
    if contender == "nntrainer":
        return lambda: model.predict(x)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(as_onnx(name, model), options)
    inputs = {model.inputs[0].name: x}
    np.testing.assert_allclose(session.run(None, inputs)[0], model.predict(x), 1e-3, 1e-6)
    return lambda: session.run(None, inputs)


def time_one(args: argparse.Namespace) -> None:
    predict = predictor(args.only, args.models[0], args.threads)
    times, end = [], time.perf_counter() + args.seconds
    while (start := time.perf_counter()) < end or len(times) < 10:
        predict()
        times.append(time.perf_counter() - start)
    print(json.dumps({"step_ms": 1e3 * median(times)}))


def row(name: str, args: argparse.Namespace) -> dict[str, str]:
    flags = [name, "--threads", str(args.threads), "--seconds", str(args.seconds)]
    commands = {each: [sys.executable, __file__, *flags, "--only", each] for each in CONTENDERS}
    own, theirs = map(take_turns(name, [commands] * args.rounds).median, CONTENDERS)
    cells = {"ms": f"{own:.3g}", "ONNX Runtime": f"{theirs:.3g}"}
    return {"model": name, **cells, "speed ratio": f"{theirs / own:.2f}"}


def main() -> None:
    parser = common_parser(__doc__)
    parser.add_argument("models", nargs="*", default=["lenet", "resnet18"])
    parser.add_argument("--only", choices=CONTENDERS, help="time this one, in this process")
    args = parser.parse_args()
    if args.only:
        time_one(args)
    else:
        print_table([row(name, args) for name in args.models], args)


if __name__ == "__main__":
    main()

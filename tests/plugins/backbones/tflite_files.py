"""Small .tflite files, built with the schema's own classes, and LiteRT's answers to them."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3


class Net:
    """Tensors are their numbers. `q` is (dtype, scale, zero point), and maybe the scales' axis."""

    def __init__(self, *shape, batch=1, q=None, signature=None):
        self.rng, self.batch = np.random.default_rng(0), batch
        self.graph = schema.SubGraphT(tensors=[], inputs=[], operators=[])
        self.model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()]
        )
        self.x = self.input(*shape, q=q)
        self.graph.tensors[0].shapeSignature = signature

    def input(self, *shape, q=None):
        self.graph.inputs.append(self.tensor([self.batch, *shape], q))
        return self.graph.inputs[-1]

    def tensor(self, shape, q=None, dtype="float32", name=None):
        tensor = schema.TensorT(shape=list(shape), name=name or f"t{len(self.graph.tensors)}")
        tensor.type = getattr(schema.TensorType, (q[0] if q else dtype).upper())
        if q:
            scale = np.atleast_1d(q[1]).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scale, zeroPoint=[q[2]] * len(scale), quantizedDimension=(*q, 0)[3]
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, values, dtype="float32", q=None):
        values = np.asarray(values, q[0] if q else dtype)
        i = self.tensor(values.shape, q, dtype)
        self.graph.tensors[i].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(data=values.reshape(-1).view(np.uint8)))
        return i

    def random(self, *shape):
        return self.constant(self.rng.normal(size=shape) / 2)

    def integers(self, *values):
        return self.constant(values, "int32")

    def op(self, kind, inputs, shape=(), table=None, /, q=None, name=None, outputs=1, **options):
        """`shape` is one sample's, and is needed only where LiteRT does not work it out."""
        code = getattr(schema.BuiltinOperator, kind)
        self.model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code)
        )
        made = [self.tensor([self.batch, *shape], q, name=name) for _ in range(outputs)]
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1, list(inputs), made)
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")(**options)
        self.graph.operators.append(operator)
        return made[0] if outputs == 1 else made

    def conv(self, x, channels=3, filters=4, **options):
        options = {"strideW": 1, "strideH": 1} | options
        inputs = [x, self.random(filters, 3, 2, channels), self.random(filters)]
        return self.op("CONV_2D", inputs, (), "Conv2D", **options)

    def reshape(self, x, *shape, q=None):
        return self.op("RESHAPE", [x, self.integers(-1, *shape)], shape, q=q)

    def dense(self, x, width, unit=3, **options):
        inputs = [x, self.random(unit, width), self.random(unit)]
        return self.op("FULLY_CONNECTED", inputs, (), "FullyConnected", **options)

    def save(self, path, *outputs):
        self.graph.outputs = list(outputs or self.graph.operators[-1].outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def classifier(**keys):
    """From 6:5:3 through the nodes `features` and `mean` to 3 probabilities."""
    net = Net(6, 5, 3, **keys)
    y = net.conv(net.x, fusedActivationFunction=RELU6, name="Net/Features/Relu6;Net/conv")
    y = net.op("MEAN", [y, net.integers(1, 2)], (), "Reducer", name="mean")
    net.op("SOFTMAX", [net.dense(y, 4)], (), "Softmax", beta=1.0)
    return net


def beyond_our_layers(**keys):
    """From 6:5:3 to 3 values, with the nodes `size` and `whole`, which only LiteRT runs."""
    net = Net(6, 5, 3, **keys)
    y = net.op("ABS", [net.conv(net.x, name="conv")], (6, 5, 4), name="size")
    net.dense(net.op("FLOOR", [y], (6, 5, 4), name="whole"), 120)
    return net


def litert(path, *inputs):
    """Its outputs as real numbers, from its plain kernels, for the file's batch at a time."""
    resolver = OpResolverType.BUILTIN_REF
    runner = Interpreter(model_content=path.read_bytes(), experimental_op_resolver_type=resolver)
    ports = runner.get_input_details()
    batch, rows = ports[0]["shape"][0], []
    for port, x in zip(ports, inputs, strict=True):
        runner.resize_tensor_input(port["index"], [batch, *x.shape[1:]])
    runner.allocate_tensors()
    for start in range(0, len(inputs[0]), batch):
        for port, x in zip(ports, inputs, strict=True):
            part, (scale, zero) = x[start : start + batch], port["quantization"]
            if scale:
                whole = np.iinfo(port["dtype"])
                part = np.clip(np.rint(part / scale) + zero, whole.min, whole.max)
            runner.set_tensor(port["index"], part.astype(port["dtype"]))
        runner.invoke()
        rows.append([])
        for port in runner.get_output_details():
            y, (scale, zero) = runner.get_tensor(port["index"]), port["quantization"]
            rows[-1].append((y.astype(np.float32) - zero) * (scale or 1))
    outputs = [np.concatenate(parts) for parts in zip(*rows, strict=True)]
    return outputs if len(outputs) > 1 else outputs[0]


def samples(*shape, count=4):
    return np.random.default_rng(1).normal(size=(count, *shape)).astype(np.float32)

"""Small ONNX files, and their comparison with ONNX Runtime."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import nntrainer_core as nn


class Net:
    """`net.Add(x, 1.0)` adds a node and returns its output. Numbers and lists become constants."""

    def __init__(self, folder, opset=17):
        self.path, self.opset = folder / "net.onnx", opset
        self.rng = np.random.default_rng(0)
        self.nodes, self.inputs, self.initializers, self.data = [], [], [], {}

    def input(self, *shape, name=None, values=None, declared=None):
        """`values` are three samples."""
        name = name or f"x{len(self.inputs)}"
        values = self.normal(3, *shape) if values is None else np.asarray(values)
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        self.inputs.append(
            helper.make_tensor_value_info(name, kind, declared or (1, *values.shape[1:]))
        )
        self.data[name] = values
        return name

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def weight(self, *shape, name=None, values=None):
        name = name or f"w{len(self.initializers)}"
        values = 0.5 * self.normal(*shape) if values is None else np.asarray(values, np.float32)
        self.initializers.append(numpy_helper.from_array(values, name))
        return name

    def dense(self, x, width, unit, name):
        product = self.MatMul(x, self.weight(width, unit))
        return self.Add(self.weight(unit, name=f"{name}.bias"), product)

    def __getattr__(self, op_type):
        def add(*inputs, name=None, outputs=1, **attributes):
            inputs = [each if isinstance(each, str) else self._constant(each) for each in inputs]
            made = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
            name = name or f"n{len(self.nodes)}"
            self.nodes.append(helper.make_node(op_type, inputs, made, name, **attributes))
            return made if outputs > 1 else made[0]

        return add

    def _constant(self, values):
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == float else array
        return self.Constant(value=numpy_helper.from_array(array))

    def proto(self, *outputs):
        ends = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, ends, self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def save(self, *outputs, **keys):
        onnx.save(self.proto(*outputs), self.path, **keys)
        return self.path

    def load(self, *outputs, **keys):
        return nn.Model.load(self.save(*outputs), threads=1, batch_size=3, **keys)

    def expected(self, *outputs, together=False):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(self.proto(*outputs).SerializeToString(), options)
        if together:
            return session.run(None, self.data)
        runs = [
            session.run(None, {k: x[i : i + 1] for k, x in self.data.items()}) for i in range(3)
        ]
        return [np.stack(each) for each in zip(*runs, strict=True)]

    def check(self, *outputs, together=False, **keys):
        """Our batch of three gives what the file gives for each sample. Returns the model."""
        model = self.load(*outputs, **keys)
        found = model.predict([self.data[port.name] for port in model.inputs])
        expected = self.expected(*outputs, together=together)
        for ours, theirs in zip(found if len(outputs) > 1 else [found], expected, strict=True):
            np.testing.assert_allclose(ours.reshape(3, -1), theirs.reshape(3, -1), 1e-5, 1e-5)
        return model


def types(model):
    """How many layers of each type compute something. An activation counts as its function."""
    found = Counter(
        layer.activation or nn.AppContext.default().name_of(type(layer))
        for layer in model.description.layers
    )
    return {name: count for name, count in found.items() if name not in ("input", "reshape")}

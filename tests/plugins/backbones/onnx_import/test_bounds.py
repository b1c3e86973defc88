"""`Clip`, `Max` and `Min` choose among their operands, so they are exact at any distance."""

import numpy as np
import onnxruntime
import pytest

import nntrainer_core as nn
from tests.plugins.backbones.onnx_import.gradients import gradients
from tests.plugins.backbones.tflite_files import litert

FAR = np.array([-np.inf, -3e38, -1e9, -7, -1e-12, 1e-12, 0.7, 7, 1e9, 3e38, np.inf], np.float32)
LOWEST = float(np.finfo(np.float32).min)


def far_values(net):
    return net.input(values=[net.rng.permutation(FAR) for _ in range(3)])


def test_bounds_hold_here_and_in_both_exports(net, tmp_path):
    x, y = far_values(net), far_values(net)
    ends = [net.Clip(x, *pair) for pair in [(-5.0, 5.0), (0.1, 0.3), (-3.0, -2.0), (0.0, 1.0)]]
    for extreme in net.Max, net.Min:
        ends += [extreme(x, other) for other in (-5.0, 5.0, LOWEST, y, net.normal(11))]
    model, expected, xs = net.load(*ends), net.expected(*ends), [*net.data.values()]
    model.save(tmp_path / "out.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    exported = session.run(None, dict(zip(net.data, xs, strict=True)))
    for found in model.predict(xs), exported:
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_array_equal(ours.ravel(), theirs.ravel())

    end = net.Min(net.Max(net.Clip(x, -1e10, 8.0), net.normal(11)), net.Abs(x))
    net.load(end).save(tmp_path / "out.tflite")
    finite = xs[0].clip(-3e38, 3e38)
    net.data[x] = finite
    expected = net.expected(end)[0].ravel()
    np.testing.assert_array_equal(litert(tmp_path / "out.tflite", finite).ravel(), expected)
    found = nn.Model.load(tmp_path / "out.tflite").predict(finite)
    np.testing.assert_array_equal(found.ravel(), expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_only_the_chosen_operand_gets_the_derivative(net, sign):
    values = np.array([[-1e9, 1e9, 0.5, 2], [1e9, -1e9, -0.5, 2], [3, -3, 0, 2]], np.float32)
    bound, dy = np.array([1, -1, 0.25, 2], np.float32), net.normal(3, 4)
    x = net.Gemm(net.input(values=values), net.weight(values=np.eye(4)), net.weight(values=[0] * 4))
    extreme = net.Max if sign > 0 else net.Min
    net.save(net.Add(extreme(x, net.weight(values=bound, name="bound")), net.Clip(x, -1.0, 2.5)))
    found = {name.rpartition("/")[2]: g for name, (_, g) in gradients(net.path, values, dy).items()}
    share = (1 + np.sign(sign * (values - bound))) / 2
    inside = (values > -1) & (values < 2.5)
    np.testing.assert_allclose(found["bias"], (dy * (share + inside)).sum(0), atol=1e-6)
    np.testing.assert_allclose(found["value"].ravel(), (dy * (1 - share)).sum(0), atol=1e-6)

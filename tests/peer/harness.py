"""Compare one layer or loss with PyTorch in float64, on random data and incoming derivatives."""

import numpy as np
import torch

import nntrainer_core as nn
from nntrainer_sdk.conformance.layer_rig import Setting, gradient_name
from nntrainer_sdk.conformance.suite import rigs

torch.set_num_threads(1)

SEEDS = range(12)


def assert_like_torch(type_name, peer, *, batch=3, seed=0, training=True, **example):
    """`peer(inputs, weights)` gives the outputs: tensors shaped (batch, channel, height, width).

    `weights` is a dict by name. For a loss it is `peer(inputs, labels)`, one value for each sample.
    The other keywords are those of `nn.Example`.
    """
    (rig,) = rigs(type_name, [nn.Example(**example)], None, None)
    data = rig.data(batch, seed)
    setting = Setting(
        "training" if training else "inference", aliasing=True, batch_size=batch, threads=2
    )
    found = rig.run(setting, data)

    def leaf(array):
        return torch.tensor(np.array(array), dtype=torch.float64, requires_grad=True)

    inputs = [leaf(x) for x in data.inputs]
    weights = {name.removeprefix("it/"): leaf(w) for name, w in rig.weights.items()}
    labels = [torch.tensor(y, dtype=torch.float64) for y in data.labels]
    if rig.is_loss:
        expected = {"the loss": (loss := peer(inputs, labels))}
        total = loss.sum()
    else:
        outputs = peer(inputs, weights)
        outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
        expected = {f"output {i}": y for i, y in enumerate(outputs)}
        total = sum((y * dy).sum() for y, dy in zip(outputs, labels, strict=True))
    if training and total.requires_grad:
        total.backward()
        expected |= {f"the derivative for input {i}": inputs[i].grad for i in rig.differentiable}
        expected |= {gradient_name(n): weights[n.removeprefix("it/")].grad for n in rig.trained}
    for name, tensor in expected.items():
        wanted = np.zeros(found[name].shape) if tensor is None else tensor.detach().numpy()
        assert found[name].shape == wanted.shape, name
        # Float32 sums keep the rounding of their largest terms, however small the result.
        atol = 2e-5 * max(1.0, np.abs(wanted).max())
        np.testing.assert_allclose(found[name], wanted, rtol=1e-4, atol=atol, err_msg=name)

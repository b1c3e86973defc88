"""Run by the interpreter that has PyTorch: write_onnx.py FOLDER CASE...

For a case `network-exporter-opset[-free]` it writes CASE.onnx, exported at batch 1 or with a free
batch. CASE.npz holds a batch of three, the output, a random derivative for that, and each
parameter with its gradient, all worked out in float64.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn


def torchvision_model(name, **keys):
    import torchvision

    return getattr(torchvision.models, name)(num_classes=10, **keys), [torch.randn(3, 3, 64, 64)]


def torchvision_vit():
    from torchvision.models import VisionTransformer

    return VisionTransformer(32, 8, 2, 3, 24, 40, num_classes=10), [torch.randn(3, 3, 32, 32)]


def timm_model(name, size=64, **keys):
    import timm

    return timm.create_model(name, num_classes=10, **keys), [torch.randn(3, 3, size, size)]


class Encoder(nn.Module):
    def __init__(self, bert):
        super().__init__()
        self.bert = bert

    def forward(self, input_ids, attention_mask):
        return self.bert(input_ids=input_ids, attention_mask=attention_mask)[0]


def text_model(kind, attention):
    import transformers

    sizes = {"vocab_size": 50, "hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3}
    sizes |= {"intermediate_size": 40, "hidden_dim": 40, "max_position_embeddings": 16}
    config = transformers.AutoConfig.for_model(kind, **sizes)
    bert = transformers.AutoModel.from_config(config, attn_implementation=attention)
    mask = (torch.arange(7) < torch.tensor([[5], [7], [2]])).long()
    return Encoder(bert), [torch.randint(2, 50, (3, 7)) * mask + 1 - mask, mask]


def torch_encoder():
    layer = nn.TransformerEncoderLayer(24, 3, 40, batch_first=True)
    return nn.TransformerEncoder(layer, 2), [torch.randn(3, 5, 24)]


NETWORKS = {
    "resnet": lambda: torchvision_model("resnet18"),
    "mobilenet_v2": lambda: torchvision_model("mobilenet_v2", width_mult=0.35),
    "mobilenet_v3": lambda: torchvision_model("mobilenet_v3_small"),
    "efficientnet": lambda: torchvision_model("efficientnet_b0"),
    "timm_efficientnet": lambda: timm_model("tf_efficientnet_lite0"),
    "timm_resnet": lambda: timm_model("resnet10t", 72),
    "vit": torchvision_vit,
    "timm_vit": lambda: timm_model(
        "vit_tiny_patch16_224", 32, img_size=32, patch_size=8, embed_dim=24, depth=2
    ),
    "bert": lambda: text_model("bert", "sdpa"),
    "eager_bert": lambda: text_model("bert", "eager"),
    "distilbert": lambda: text_model("distilbert", "sdpa"),
    "roberta": lambda: text_model("roberta", "sdpa"),
    "encoder": torch_encoder,
}


def as_if_trained(network, inputs):
    """No two parameters are alike, and the statistics keep the signal alive to the last layer."""
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        network.eval()
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.train().momentum = 1.0
        if inputs[0].ndim == 4:
            network(torch.randn(16, *inputs[0].shape[1:]))
    return network.eval()


def far_from_kinks(network, images):
    """Rounding can put a value on the other side of a kink, and that changes whole gradients."""
    kinks = {nn.ReLU: [0], nn.ReLU6: [0, 6], nn.Hardswish: [-3, 3], nn.Hardsigmoid: [-3, 3]}
    drawn, gaps = torch.randn(64, *images.shape[1:]), [torch.ones(64)]

    def measure(module, inputs):
        gaps.extend((inputs[0] - kink).abs().flatten(1).amin(1) for kink in kinks[type(module)])

    hooks = [m.register_forward_pre_hook(measure) for m in network.modules() if type(m) in kinks]
    with torch.no_grad():
        network(drawn)
    for hook in hooks:
        hook.remove()
    return drawn[torch.stack(gaps).amin(0).topk(len(images)).indices]


def write(folder, case):
    name, exporter, opset, *free = case.split("-")
    torch.manual_seed(0)
    network, inputs = NETWORKS[name]()
    network = as_if_trained(network, inputs)
    if inputs[0].ndim == 4:
        inputs = [far_from_kinks(network, *inputs)]
    names = ["input_ids", "attention_mask"] if len(inputs) == 2 else ["x"]
    keys = {"dynamo": exporter == "dynamo", "opset_version": int(opset), "input_names": names}
    axes = {0: "batch", 1: "sequence"} if len(inputs) == 2 else {0: "batch"}
    if free and exporter == "dynamo":
        keys["dynamic_shapes"] = [axes] * len(inputs)
    elif free:
        keys["dynamic_axes"] = dict.fromkeys(names, axes)
    if exporter == "unfolded":
        keys["do_constant_folding"] = False
    given = tuple(x[: 2 if free else 1] for x in inputs)
    torch.onnx.export(network, given, folder / f"{case}.onnx", verbose=False, **keys)

    y = network.double()(*(x.double() if x.is_floating_point() else x for x in inputs))
    y.backward(dy := torch.randn_like(y))
    arrays = {"y": y, "dy": dy} | {f"x{i}": x for i, x in enumerate(inputs)}
    for key, parameter in network.named_parameters():
        if parameter.grad is not None:
            arrays |= {f"weight:{key}": parameter, f"gradient:{key}": parameter.grad}
    np.savez(folder / f"{case}.npz", **{k: v.detach().float().numpy() for k, v in arrays.items()})


if __name__ == "__main__":
    torch.set_num_threads(1)
    for each in sys.argv[2:]:
        write(Path(sys.argv[1]), each)

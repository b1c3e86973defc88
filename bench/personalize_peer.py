"""The recipe of `nntrainer personalize` with timm's ResNet-18, in PyTorch.

It reads a job as JSON. With `--score` it loads what it has saved, and scores the test images.
Where timm cannot be installed, `--plain` builds the same network from torch alone.
"""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

Transform = Callable[[Any], torch.Tensor]


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut if stride > 1 else ())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


def plain_backbone(job: dict[str, Any]) -> tuple[nn.Module, Transform]:
    sys.path.append(job["site"])  # for Pillow and safetensors, which that environment lacks
    import numpy as np
    from PIL import Image
    from safetensors.torch import load_file

    net = nn.Sequential()
    net.conv1, net.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    net.act1, net.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    for i, width in enumerate([64, 128, 256, 512], 1):
        net.add_module(
            f"layer{i}", nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
        )
    net.pool, net.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    folder = Path(job["folder"])
    weights = load_file(folder / "model.safetensors")
    net.load_state_dict({k: v for k, v in weights.items() if not k.startswith("fc.")})
    config = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
    mean, std = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))
    size = int(224 / config["crop_pct"])
    edge = round((size - 224) / 2)

    def transform(image: Any) -> torch.Tensor:  # the images are square
        image = image.resize((size, size), Image.Resampling.BICUBIC)
        pixels = np.array(image.crop((edge, edge, edge + 224, edge + 224)))
        return torch.from_numpy(pixels).permute(2, 0, 1).div(255).sub_(mean).div_(std)

    return net, transform


def timm_backbone(job: dict[str, Any]) -> tuple[nn.Module, Transform]:
    import timm

    net = timm.create_model(job["name"].removeprefix("timm/"), pretrained=True, num_classes=0)
    return net, timm.data.create_transform(**timm.data.resolve_model_data_config(net))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("saved", type=Path)
    for flag in "--plain", "--channels-last", "--score":
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    job = json.loads(args.job.read_text())
    torch.set_num_threads(job["threads"])
    torch.manual_seed(0)
    net, transform = (plain_backbone if args.plain else timm_backbone)(job)
    layout = torch.channels_last if args.channels_last else torch.contiguous_format
    net, head = net.eval().to(memory_format=layout), nn.Linear(512, job["classes"])
    model, size = nn.ModuleList([net, head]), job["batch_size"]
    from PIL import Image

    def features(samples: Sequence[tuple[str, int]]) -> tuple[torch.Tensor, torch.Tensor]:
        parts = []
        with torch.inference_mode():
            for at in range(0, len(samples), size):
                images = (Image.open(file).convert("RGB") for file, _ in samples[at : at + size])
                x = torch.stack([*map(transform, images)]).contiguous(memory_format=layout)
                parts.append(functional.normalize(net(x)))
        return torch.cat(parts), torch.tensor([label for _, label in samples])

    if args.score:
        model.load_state_dict(torch.load(args.saved, weights_only=True))
    else:
        x, y = features(job["training"])
        for weight in head.parameters():
            nn.init.zeros_(weight)
        optimizer = torch.optim.Adam(head.parameters(), job["learning_rate"])
        for _ in range(job["epochs"]):
            for batch in torch.randperm(len(x)).split(size):
                optimizer.zero_grad()
                functional.cross_entropy(head(x[batch]), y[batch]).backward()
                optimizer.step()
        torch.save(model.state_dict(), args.saved)
    x, y = features(job["test" if args.score else "held_out"])
    print(json.dumps({"accuracy": (head(x).argmax(1) == y).float().mean().item()}))


if __name__ == "__main__":
    main()

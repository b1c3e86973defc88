"""timm's residual networks."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.architectures.folder import setting
from nntrainer_plugins.architectures.modules import Modules, class_names

_MEMBERS = r"(wide_|se)?resne(t|xt)\d+[cdst]?(_\d+(x\d+d)?)?"
# Arguments of timm's constructor that show in the weights' shapes, or act only in training.
_HARMLESS = {
    *("layers", "channels", "cardinality", "base_width", "stem_width", "stem_type", "avg_down"),
    *("in_chans", "num_classes", "zero_init_last", "drop_rate", "drop_path_rate"),
}
_USUAL = {"global_pool": "avg", "output_stride": 32, "act_layer": "relu"}
_NORMALIZATION = {
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
    "gamma": "weight",
    "beta": "bias",
}


class Resnet(nn.Architecture):
    """timm's ResNet (He et al., 2015), ResNeXt, Wide ResNet and SE-ResNet, with their variants c,
    d, s and t.

    The weights' shapes tell the depth, widths, groups, stem and shortcuts. Without its head it
    ends at `global_pool`, 1:1:features, and with it at the logits of `fc`.
    """

    def read(self, folder: Path, config: Mapping[str, Any]) -> nn.Pretrained:
        _check_variant(config)
        net, data = _Network(folder, self.app), setting(config, "pretrained_cfg", dict, config)
        shape = self._image_shape(data, net)
        x = net.stem(net.add("input", "input", input_shape=shape))
        for stage in range(1, 5):
            for index in itertools.count():
                if index and not net.has(f"layer{stage}.{index}.conv1"):
                    break
                x = net.block(f"layer{stage}.{index}", x, 2 if stage > 1 and not index else 1)
        x = net.add("pooling2d", "global_pool.pool", x, pooling="global_average")
        x = net.add("flatten", "global_pool", x)
        settings = _preprocessing(data, shape)
        if net.has("fc") and (self.head or self.output_layer == "fc"):
            net.linear("fc", x)
            settings |= class_names(config.get("label_names"), net.shape("fc.weight", 2)[0])
        if strange := sorted(n for n in net.unused if not re.search(r"^fc\.|_tracked$", n)):
            raise nn.Error(f"it has tensors that no plain ResNet has, such as {strange[0]!r:.80}")
        return net.pretrained(self.output_layer, settings)

    def _image_shape(self, data: Mapping[str, Any], net: "_Network") -> nn.Shape:
        channels = net.shape("conv1.0.weight" if net.has("conv1.0") else "conv1.weight", 4)[1]
        size = setting(data, "input_size", list, [224, 224])[-2:]
        shape, *others = self.input_shape or [nn.Shape.parse([channels, *size])]
        if others or shape.channel != channels:
            raise nn.Error(
                f"found {', '.join(map(str, self.input_shape))}, but it takes one image, as "
                f"{channels}:height:width",
                key="input_shape",
            )
        return shape


class _Network(Modules):
    _channels = 0  # of the latest convolution

    def stem(self, x: str) -> str:
        if self.has("conv1.0"):
            x = self._relu("conv1.2", self._norm("conv1.1", self._conv("conv1.0", x, 2)))
            x = self._relu("conv1.5", self._norm("conv1.4", self._conv("conv1.3", x)))
            x = self._conv("conv1.6", x)
        else:
            x = self._conv("conv1", x, 2)
        x = self._relu("act1", self._norm("bn1", x))
        return self.add("pooling2d", "maxpool", x, pooling="max", pool_size=3, stride=2, padding=1)

    def block(self, path: str, x: str, stride: int) -> str:
        """The first 3x3 convolution has the stride, and in a bottleneck the groups too."""
        depth, y = 3 if self.has(f"{path}.conv3") else 2, x
        for i in range(1, depth + 1):
            groups = 1
            if (i, depth) == (2, 3):
                groups = max(self._channels // self.shape(f"{path}.conv2.weight", 4)[1], 1)
            y = self._conv(f"{path}.conv{i}", y, stride if i == depth - 1 else 1, groups)
            y = self._norm(f"{path}.bn{i}", y)
            if i < depth:
                y = self._relu(f"{path}.act{i}", y)
        if self.has(f"{path}.se.fc1"):
            y = self._excitation(f"{path}.se", y)
        y = self.add("addition", f"{path}.add", y, self._shortcut(f"{path}.downsample", x, stride))
        return self._relu(f"{path}.act{depth}", y)

    def _shortcut(self, path: str, x: str, stride: int) -> str:
        if self.has(f"{path}.0"):
            return self._norm(f"{path}.1", self._conv(f"{path}.0", x, stride))
        if not self.has(f"{path}.1"):
            return x
        if stride > 1:
            window = {"pool_size": 2, "stride": 2, "padding": "0,1,0,1"}  # rounds the size up
            x = self.add("pooling2d", f"{path}.0", x, pooling="average", **window)
        return self._norm(f"{path}.2", self._conv(f"{path}.1", x))

    def _excitation(self, path: str, x: str) -> str:
        y = self.add("pooling2d", f"{path}.pool", x, pooling="global_average")
        y = self._conv(f"{path}.fc2", self._relu(f"{path}.act", self._conv(f"{path}.fc1", y)))
        gate = self.add("activation", f"{path}.gate", y, activation="sigmoid")
        return self.add("multiply", path, x, gate)

    def _conv(self, name: str, x: str, stride: int = 1, groups: int = 1) -> str:
        self._channels, _, height, width = self.take(f"{name}/filter", f"{name}.weight", 4)
        if biased := self.has(name, "bias"):
            self.take(f"{name}/bias", f"{name}.bias", 1)
        window = {"kernel_size": (height, width), "stride": stride, "padding": height // 2}
        keys = {"filters": self._channels, "groups": groups, "disable_bias": not biased}
        return self.add("conv2d", name, x, **window, **keys)

    def _norm(self, name: str, x: str) -> str:
        for weight, tensor in _NORMALIZATION.items():
            self.take(f"{name}/{weight}", f"{name}.{tensor}", 1)
        return self.add("batch_normalization", name, x, axis=1, epsilon=1e-5, momentum=0.9)

    def _relu(self, name: str, x: str) -> str:
        return self.add("activation", name, x, activation="relu")


def _check_variant(config: Mapping[str, Any]) -> None:
    """Refuse what computes otherwise with the same weights."""
    member = config.get("architecture")
    if not isinstance(member, str):
        raise nn.Error("it is a ResNet of transformers, but only timm's are read")
    given = {"global_pool": config.get("global_pool"), **setting(config, "model_args", dict, {})}
    changed = [k for k, v in given.items() if k not in _HARMLESS and v not in (None, _USUAL.get(k))]
    if changed or not re.fullmatch(_MEMBERS, member):
        own = f" with its own {', '.join(changed):.200}" if changed else ""
        raise nn.Error(
            f"{member!r:.60}{own} is not among the ResNets that are read: those with batch "
            "normalization, relu and average pooling, plain or as the variants c, d, s and t"
        )


def _preprocessing(data: Mapping[str, Any], shape: nn.Shape) -> dict[str, Any]:
    """timm's transform for evaluation, with its defaults."""
    mode = setting(data, "crop_mode", str, "center")
    if mode not in ("center", "squash"):
        raise nn.Error(f"its crop_mode is {mode!r:.40}, but it needs center or squash")
    images = {
        "shape": ":".join(map(str, shape.sample)),
        "resize": "crop" if mode == "center" else "stretch",
        "interpolation": setting(data, "interpolation", str, "bicubic"),
        "crop_fraction": setting(data, "crop_pct", int | float, 0.875),
    }
    scaling: dict[str, Any] = {"pixels": True}
    for key, default in (("mean", [0.485, 0.456, 0.406]), ("std", [0.229, 0.224, 0.225])):
        scaling[key] = [[[value]] for value in setting(data, key, list, default)]
    return {"data_notes": {"images": images}, "input_scaling": [scaling]}

"""Folders as timm and sentence-transformers write them, each with its network in float64."""

import json
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "red", "green", "sky", "grass", "is", "the", ",", ";"]
MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.3, 0.4]


def write(folder, tensors, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    stored = {name: values.astype(np.float32) for name, values in tensors.items()}
    save_file(stored, folder / "model.safetensors")
    return folder


def change(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


class Tiny:
    """Running it draws each tensor that it does not have yet."""

    def __init__(self):
        self.tensors, self._rng = {}, np.random.default_rng(0)

    def drawn(self, name, *shape, around=0.0):
        values = around + self._rng.uniform(-0.5, 0.5, shape)
        return self.tensors.setdefault(name, values.astype(np.float16).astype(float))

    def linear(self, name, x, units):
        weight = self.drawn(f"{name}.weight", units, x.shape[-1])
        return x @ weight.T + self.drawn(f"{name}.bias", units)


class TinyResnet(Tiny):
    def __init__(self, *, bottleneck=False):
        super().__init__()
        self._bottleneck = bottleneck

    def write(self, folder):
        self.run(np.zeros((1, 3, 8, 8)))
        data = {"input_size": [3, 40, 40], "crop_pct": 0.8, "mean": MEAN, "std": STD}
        config = {"architecture": "resnet9", "label_names": ["a", "b", "c"], "pretrained_cfg": data}
        return write(folder, self.tensors, {"config.json": config})

    def run(self, pixels):
        x = (pixels - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1))
        x = self._unit("conv1", "bn1", x, 4, 7, 2).clip(0)
        seen, x = {}, windows(x, 3, 2).max((4, 5))
        for path, width, stride in zip(
            ["1.0", "1.1", "2.0", "3.0", "4.0"], [4, 4, 6, 6, 8], [1, 1, 2, 2, 2], strict=True
        ):
            at, y = f"layer{path}", x
            plan = (
                [(1, 1, 1), (3, stride, 2), (1, 1, 1)]
                if self._bottleneck
                else [(3, stride, 1), (3, 1, 1)]
            )
            for i, window in enumerate(plan, 1):
                y = self._unit(f"{at}.conv{i}", f"{at}.bn{i}", y.clip(0), width, *window)
            if stride > 1:
                x = self._unit(f"{at}.downsample.0", f"{at}.downsample.1", x, width, 1, stride)
            seen[at[:-2]] = x = (x + y).clip(0)
        return seen | {"features": x.mean((2, 3)), "logits": self.linear("fc", x.mean((2, 3)), 3)}

    def _unit(self, conv, norm, x, filters, size, stride, groups=1):
        weight = self.drawn(f"{conv}.weight", filters, x.shape[1] // groups, size, size)
        pairs = zip(
            np.split(windows(x, size, stride), groups, 1), np.split(weight, groups), strict=True
        )
        y = np.concatenate([np.einsum("bchwij,fcij->bfhw", *pair) for pair in pairs], 1)
        mean, variance, gamma, beta = (
            self.drawn(f"{norm}.{key}", filters, around=around)[:, None, None]
            for key, around in {
                "running_mean": 0,
                "running_var": 1,
                "weight": 1,
                "bias": 0.5,
            }.items()
        )
        return (y - mean) / np.sqrt(variance + 1e-5) * gamma + beta


def windows(x, size, stride):
    padded = np.pad(x, [(0, 0), (0, 0), (size // 2,) * 2, (size // 2,) * 2])
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


class TinyBert(Tiny):
    def write(self, folder):
        self.run([0])
        config = {"model_type": "bert", "num_hidden_layers": 2, "num_attention_heads": 2}
        tokenizer = {
            "pre_tokenizer": {"type": "Whitespace"},
            "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
            "model": {
                "type": "WordLevel",
                "unk_token": "[UNK]",
                "vocab": {word: i for i, word in enumerate(WORDS)},
            },
        }
        kinds = ["Transformer", "Pooling", "Normalize"]
        files = {
            "config.json": config,
            "tokenizer.json": tokenizer,
            "modules.json": [{"type": f"sentence_transformers.models.{kind}"} for kind in kinds],
            "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
            "sentence_bert_config.json": {"max_seq_length": 9, "do_lower_case": True},
        }
        return write(folder, self.tensors, files)

    def embedding(self, text):
        mean = self.run([2, *map(WORDS.index, text.lower().split()), 3]).mean(0)
        return mean / np.linalg.norm(mean)

    def run(self, ids):
        """One text, with no padding and so no mask."""
        x = self.drawn("embeddings.word_embeddings.weight", len(WORDS), 8)[ids]
        x = x + self.drawn("embeddings.position_embeddings.weight", 12, 8)[: len(ids)]
        x = self._norm(
            "embeddings", x + self.drawn("embeddings.token_type_embeddings.weight", 2, 8)[0]
        )
        for at in ("encoder.layer.0", "encoder.layer.1"):
            query, key, value = (
                self.linear(f"{at}.attention.self.{role}", x, 8).reshape(-1, 2, 4)
                for role in ("query", "key", "value")
            )
            p = np.exp(np.einsum("qhw,khw->hqk", query, key) / 2)
            y = np.einsum("hqk,khw->qhw", p / p.sum(2, keepdims=True), value).reshape(-1, 8)
            x = self._norm(
                f"{at}.attention.output", x + self.linear(f"{at}.attention.output.dense", y, 8)
            )
            y = self.linear(f"{at}.intermediate.dense", x, 10)
            y = y * (1 + np.vectorize(math.erf)(y / 2**0.5)) / 2
            x = self._norm(f"{at}.output", x + self.linear(f"{at}.output.dense", y, 8))
        return x

    def _norm(self, at, x):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * self.drawn(f"{at}.LayerNorm.weight", 8, around=1) + self.drawn(
            f"{at}.LayerNorm.bias", 8
        )

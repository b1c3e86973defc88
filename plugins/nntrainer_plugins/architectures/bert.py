"""transformers' BERT-style encoders. The families differ mostly in what they call their parts."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import nntrainer_core as nn
from nntrainer_plugins.architectures import sentence_pooling, vocabulary
from nntrainer_plugins.architectures.folder import WEIGHTS, setting
from nntrainer_plugins.architectures.modules import Modules, class_names
from nntrainer_plugins.producers.tokenizer import tokenizer_note

DEFAULT_TOKENS = 128

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "tanh_gelu",
    "gelu_pytorch_tanh": "tanh_gelu",
    "relu": "relu",
    "silu": "swish",
}


class Bert(nn.Architecture):
    """BERT (Devlin et al., 2018), without its dropout. It takes a row of token ids, by default 128,
    with the padding at the end.

    Without a head it ends at `pooling`, 1:1:features: as a sentence-transformers model says, or
    else the mean over the tokens. The head is a sequence classifier's, and gives logits.
    """

    files = (WEIGHTS, *vocabulary.FILES, *sentence_pooling.FILES)

    _prefix: ClassVar[str] = "bert."  # of the encoder's tensors, where a task's are beside them
    _blocks: ClassVar[str] = "encoder.layer"
    _attention: ClassVar[tuple[str, ...]] = ("self.query", "self.key", "self.value", "output.dense")
    _norms: ClassVar[tuple[str, str]] = ("attention.output.LayerNorm", "output.LayerNorm")
    _dense: ClassVar[tuple[str, str]] = ("intermediate.dense", "output.dense")
    _head: ClassVar[tuple[str, str, str]] = ("pooler.dense", "tanh", "classifier")
    _keys: ClassVar[tuple[str, str, str]] = (
        "num_hidden_layers",
        "num_attention_heads",
        "hidden_act",
    )
    _positions_follow_padding: ClassVar[bool] = False

    def read(self, folder: Path, config: Mapping[str, Any]) -> nn.Pretrained:
        for key, usual in (("position_embedding_type", "absolute"), ("is_decoder", False)):
            if config.get(key) not in (None, usual):
                raise nn.Error(f"its {key} is {config[key]!r:.40}, but it needs {usual!r}")
        net = Modules(folder, self.app, optional_prefix=self._prefix)
        padding_id = setting(config, "pad_token_id", int, int(self._positions_follow_padding))
        self._epsilon = setting(config, "layer_norm_eps", int | float, 1e-12)
        x, mask = self._embed(net, folder, padding_id)
        depth, heads, function = self._keys
        if (activation := _ACTIVATIONS.get(setting(config, function, str, "gelu"))) is None:
            raise nn.Error(
                f"its {function} is {config[function]!r:.40}, but it needs one of "
                f"{', '.join(_ACTIVATIONS)}"
            )
        for i in range(setting(config, depth, int)):
            x = self._attend(net, f"{self._blocks}.{i}", x, mask, setting(config, heads, int))
            x = self._feed_forward(net, f"{self._blocks}.{i}", x, activation)

        settings: dict[str, Any] = {}
        if tokenizer := vocabulary.tokenizer_json(folder):
            lower = sentence_pooling.lowers_case(folder)
            note = tokenizer_note(tokenizer, padding_id, lower_case=lower)
            settings["data_notes"] = {"text": note}
        tasks = setting(config, "architectures", list, [])
        if self.head and any(str(task).endswith("ForSequenceClassification") for task in tasks):
            names = self._classify(net, x, setting(config, "id2label", dict, {}))
            # Several labels at once, or quantities, are no classes to pick one of.
            if config.get("problem_type") in (None, "single_label_classification"):
                settings |= names
        else:
            sentence_pooling.pool(net, folder, x, mask)
        return net.pretrained(self.output_layer, settings)

    def _embed(self, net: Modules, folder: Path, padding_id: int) -> tuple[str, str]:
        words, places, types = (
            f"embeddings.{kind}_embeddings" for kind in ("word", "position", "token_type")
        )
        rows, width = net.take(f"{words}/Embedding", f"{words}.weight", 2)
        first = padding_id + 1 if self._positions_follow_padding else 0
        tokens = self._tokens(folder, net.shape(f"{places}.weight", 2)[0] - first)
        ids = net.add("input", "input_ids", input_shape=tokens)
        mask = net.add("padding_mask", "attention_mask", ids, padding_id=padding_id)
        x = net.add("embedding", words, ids, in_dim=rows, out_dim=width)

        def add_rows(x: str, name: str, start: int, count: int) -> str:
            kept = slice(start, start + count)
            net.take(f"{name}/weight", f"{name}.weight", 2, lambda table: table[None, kept])
            table = net.add("weight", name, ids, dim=(count, width), weight_name="weight")
            return net.add("add", f"{name}_added", x, table)

        if net.has(types):
            x = add_rows(x, types, 0, 1)  # every token is of the first segment
        x = add_rows(x, places, first, tokens)
        return self._norm(net, "embeddings.LayerNorm", x), mask

    def _tokens(self, folder: Path, positions: int) -> int:
        if not self.input_shape:
            return min(DEFAULT_TOKENS, positions, sentence_pooling.longest(folder) or positions)
        shape, *others = self.input_shape
        if others or shape.sample_size != shape.width or shape.width > positions:
            raise nn.Error(
                f"found {', '.join(map(str, self.input_shape))}, but it needs one number of "
                f"tokens, up to {positions}",
                key="input_shape",
            )
        return shape.width

    def _attend(self, net: Modules, block: str, x: str, mask: str, heads: int) -> str:
        name = f"{block}.attention"
        for ours, theirs in zip(("query_", "key_", "value_", ""), self._attention, strict=True):
            net.take(f"{name}/{ours}fc_weight", f"{name}.{theirs}.weight", 2, lambda w: w.T)
            net.take(f"{name}/{ours}fc_bias", f"{name}.{theirs}.bias", 1)
        y = net.add("multi_head_attention", name, x, x, x, mask, num_heads=heads)
        y = net.add("addition", f"{block}.residual1", y, x)
        return self._norm(net, f"{block}.{self._norms[0]}", y)

    def _feed_forward(self, net: Modules, block: str, x: str, activation: str) -> str:
        y = net.linear(f"{block}.{self._dense[0]}", x, activation=activation)
        y = net.add("addition", f"{block}.residual2", net.linear(f"{block}.{self._dense[1]}", y), x)
        return self._norm(net, f"{block}.{self._norms[1]}", y)

    def _norm(self, net: Modules, name: str, x: str) -> str:
        # The first BERTs were saved with TensorFlow's names, which are ours.
        for ours, theirs in (("gamma", "weight"), ("beta", "bias")):
            tensor = f"{name}.{theirs if net.has(name) else ours}"
            net.take(f"{name}/{ours}", tensor, 1)
        return net.add("layer_normalization", name, x, axis=3, epsilon=self._epsilon)

    def _classify(self, net: Modules, x: str, labels: Mapping[str, Any]) -> dict[str, Any]:
        hidden, activation, last = self._head
        x = sentence_pooling.first_token(net, "pooling", x)
        net.linear(last, net.linear(hidden, x, activation=activation))
        classes = net.shape(f"{last}.weight", 2)[0]
        return class_names([labels.get(str(i)) for i in range(classes)], classes)


class Roberta(Bert):
    """RoBERTa (Liu et al., 2019) and XLM-RoBERTa, with the input and the ends of `bert`."""

    _prefix = "roberta."
    _head = ("classifier.dense", "tanh", "classifier.out_proj")
    _positions_follow_padding = True


class Distilbert(Bert):
    """DistilBERT (Sanh et al., 2019), with the input and the ends of `bert`."""

    _prefix = "distilbert."
    _blocks = "transformer.layer"
    _attention = ("q_lin", "k_lin", "v_lin", "out_lin")
    _norms = ("sa_layer_norm", "output_layer_norm")
    _dense = ("ffn.lin1", "ffn.lin2")
    _head = ("pre_classifier", "relu", "classifier")
    _keys = ("n_layers", "n_heads", "activation")

"""Runs of steps that one of our layers does alone."""

import math
from dataclasses import replace
from itertools import takewhile

from nntrainer_plugins.backbones.onnx.values import Attention, Known, Step, View

# The weight that an operation with a vector becomes, if the step has none of those after it yet.
_VECTORS = {
    ("fully_connected", "add"): ["bias"],
    ("multi_head_attention", "add"): ["fc_bias"],
    ("layer_normalization", "multiply"): ["gamma", "beta"],
    ("layer_normalization", "add"): ["beta"],
}


def module_of(weight: Known, otherwise: str) -> str:
    """PyTorch calls a module's parameters `module.weight` and `module.bias`."""
    module, _, last = weight.name.rpartition(".")
    return module if module and last in ("weight", "bias") else otherwise


def absorbed(operation: str, x: View, vector: Known) -> View | None:
    """x with a learnt vector as the bias, gamma or beta of its step."""
    step, width = x.step, x.step.shape[2]
    keys = _VECTORS.get((step.type, operation))
    if not keys or x.shared or x.is_scaled or step.weights.keys() & keys:
        return None
    if not (vector.size == width and vector.shape[-1:] == x.shape[-1:] == (width,)):
        return None
    if x.strides[-1] != (width > 1) or x.start % width or any(s % width for s in x.strides[:-1]):
        return None
    if step.weights and all(weight.learnt is False for weight in step.weights.values()):
        return None
    name = step.name if step.type == "multi_head_attention" else module_of(vector, step.name)
    weights = {**step.weights, keys[0]: vector.reshaped(width)}
    return replace(x, step=replace(step, name=name, weights=weights))


def _made_by(x: View, *types: str) -> Step | None:
    """The step whose output this is, as it is but for a factor and an offset."""
    return x.step if x.step.type in types and x.is_whole and x.shape == x.step.shape else None


def _mean_of(x: View) -> View | None:
    step = _made_by(x, "reduce_mean")
    return step.inputs[0] if step and step.properties["axis"] == 3 else None


def layer_normalization(quotient: Step) -> Step | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon), along the width."""
    top, bottom = quotient.inputs
    centred, root = _made_by(top, "subtract"), _made_by(bottom, "sqrt")
    if quotient.type != "divide" or not centred or not root:
        return None
    (x, mean), (variance,) = centred.inputs, root.inputs
    squares = _mean_of(variance)
    square = squares and _made_by(squares, "pow", "multiply")
    if not squares or not square or square.properties.get("exponent", 2) != 2:
        return None
    if any(each.is_scaled for each in (top, bottom, mean, squares)) or variance.factor != 1:
        return None
    if _mean_of(mean) != x or set(square.inputs) != {top} or variance.offset <= 0:
        return None
    name = quotient.name.removesuffix(".Div")
    return Step("layer_normalization", name, x.shape, (x,), {"axis": 3, "epsilon": variance.offset})


def attention(product: Step) -> Step:
    """The product, or if it ends an attention, a step that knows the parts of that."""
    weights, value = product.inputs
    softmax = _made_by(weights, "activation")
    if not softmax or softmax.properties["activation"] != "softmax":
        return product
    (scores,), mask = softmax.inputs, None
    if (masking := _made_by(scores, "add")) and not scores.is_scaled:
        scores, mask = sorted(masking.inputs, key=lambda term: not _made_by(term, "matmul"))
    if not (scoring := _made_by(scores, "matmul")) or weights.is_scaled or weights.shared:
        return product
    query, key = scoring.inputs[0], scoring.inputs[1].swapped(1, 2)
    if query.offset or key.offset or scores.shape != weights.shape:
        return product
    if not query.shape[0] == key.shape[0] == value.shape[0]:
        return product
    # Both layers divide by the root of the width, which is nearly always all that is left.
    scale = scores.factor * query.factor * key.factor * math.sqrt(query.shape[2])
    scale = 1.0 if math.isclose(scale, 1, rel_tol=1e-6) else scale
    query, key = replace(query, factor=1.0), replace(key, factor=1.0)
    if mask and mask.shape != (1, 1, key.shape[1]):
        mask = mask.expanded(weights.shape)
    parts = Attention(query, key, value, mask, scale)
    if mask:  # only multi_head_attention takes one
        return replace(product, attention=parts)
    inputs, properties = (query.scaled(scale), value, key), {"scaled_dot_product": True}
    return Step("attention", product.name, product.shape, inputs, properties, attention=parts)


def multi_head_attention(dense: Step) -> Step | None:
    """A fully connected step that reads the joined heads of an attention between projections."""
    (joined,) = dense.inputs
    is_copy = joined.step.type == "copy" and joined.is_whole
    heads_last = joined.step.inputs[0] if is_copy else joined
    if not (parts := heads_last.step.attention) or joined.shared or joined.is_scaled:
        return None
    heads, tokens, width = heads_last.step.shape
    expected = heads_last.step.output().swapped(0, 1)
    if joined.shape[2] != heads * width or heads_last.size != expected.size:
        return None
    if heads_last.regrouped(expected.shape) != expected or dense.weights["weight"].learnt is False:
        return None
    inputs, weights = [], {f"fc_{key}": weight for key, weight in dense.weights.items()}
    for role, x in (("query", parts.query), ("key", parts.key), ("value", parts.value)):
        if not _is_projection(x):
            return None
        inputs.append(x.step.inputs[0].reshaped((1, x.shape[1], x.step.inputs[0].shape[2])))
        scale = parts.scale if role == "query" else 1.0
        for key, weight in x.step.weights.items():
            weights[f"{role}_fc_{key}"] = _columns(weight, x.start, heads * x.shape[2], scale)
    properties = {
        "num_heads": heads,
        "projected_key_dim": parts.query.shape[2],
        "projected_value_dim": width,
        "output_shape": dense.shape[2],
    }
    paths = zip(dense.name.split("."), parts.query.step.name.split("."), strict=False)
    name = ".".join(part for part, _ in takewhile(lambda p: p[0] == p[1], paths))
    name = name or parts.query.step.name.rpartition(".")[0] or "attention"
    inputs += [parts.mask] if parts.mask else []
    shape = 1, tokens, dense.shape[2]
    return Step("multi_head_attention", name, shape, tuple(inputs), properties, weights)


def _is_projection(x: View) -> bool:
    """Whether the heads are neighbouring blocks of a trained layer's columns, for all its rows."""
    (heads, tokens, width), unit = x.shape, x.step.shape[2]
    if x.step.type != "fully_connected" or x.step.weights["weight"].learnt is False:
        return False
    fits = x.start + heads * width <= unit and tokens * unit == math.prod(x.step.shape)
    return fits and x == View(x.step, x.shape, (width, unit, 1), x.start)


def _columns(weight: Known, start: int, count: int, scale: float) -> Known:
    shape = (*weight.shape[:-1], count)
    return weight.changed(
        f"{start, count, scale}", lambda w: w[..., start : start + count] * scale, shape
    )

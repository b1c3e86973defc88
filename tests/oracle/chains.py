"""Chains of convolution, normalization, sum and activation, which chance alone would seldom draw.

Later layers may read any link, or share its weights, so broken chains are drawn too.
"""

from tests.oracle.kinds import KINDS

# Every so many graphs get chains, which go through these in turn.
EVERY = 3
LINKS = ["cns", "cn", "ns", "cns", "c", "cs", "s"]
FROZEN = ["nothing", "normalization", "all before", "nothing", "normalization"]
ACTIVATIONS = ["relu", "relu", "relu", "relu6", "relu6", "leaky_relu", "hard_swish", "swish", None]


def grow(growth, seed):
    """Add two chains, each reading the newest value. Returns the names to freeze."""
    frozen = set()
    for turn in () if seed % EVERY else (seed // EVERY * 2, seed // EVERY * 2 + 1):
        start = len(growth.nodes)
        if not growth.attempt(_add_chain, growth, LINKS[turn % len(LINKS)]):
            continue
        what = FROZEN[turn % len(FROZEN)]
        if what == "normalization":
            frozen |= {n.name for n in growth.nodes[start:] if n.type == "batch_normalization"}
        elif what == "all before" and turn % 2 == 0:
            frozen |= {node.name for node in growth.nodes}
    return frozen


def _add_chain(growth, links):
    random, value = growth.random, (growth.nodes[-1].name, 0)
    skipped, activation = value, random.choice(ACTIVATIONS)
    for link in links:
        shape, inputs = growth.shapes[value], [value]
        if link == "c":
            filters = shape[0] if shape[0] > 1 else 2
            name, properties = "conv2d", {"filters": filters, "padding": "same"}
            properties["kernel_size"] = random.choice([(1, 1), (3, 3)])
            properties["disable_bias"] = growth.chance(0.3)
        elif link == "n":
            name = "batch_normalization"
            properties = KINDS[name].draw(random, shape)
            if growth.chance(0.8):
                properties.pop("axis", None)
        else:
            name, properties = "addition", {}
            fits = growth.shapes[skipped] == shape and skipped != value and growth.chance(0.7)
            others = [v for v, own in growth.shapes.items() if own == shape and v != value]
            inputs.append(skipped if fits else random.choice(others or [value]))
            random.shuffle(inputs)
        value = growth.add(
            name, properties, inputs, activation=activation if link == links[-1] else None
        )


def _fused(records):
    routes = (route for record in records for route in record.plan.routes.items())
    return [(mode, f) for mode, route in routes for f in route.network.nodes.values() if f.parts]


def fused_into(names, records):
    """The nodes whose work the named ones do in training."""
    finals = (final for mode, final in _fused(records) if mode == "train")
    return {part for final in finals if final.node.name in names for part in final.parts}


def features(records):
    """As `features.features`, for each path through the fused layers."""

    def having(cls, *wanted):
        return any(
            type(final.layer).__name__ == cls and set(wanted) <= _traits(mode, final)
            for mode, final in _fused(records)
        )

    cases = [
        ("FusedConvolution", "predict", "statistics", "residual", "activation"),
        ("FusedConvolution", "train", "statistics"),
        ("FusedConvolution", "predict", "residual", "no statistics"),
        ("FusedConvolution", "backward"),
        ("FusedNormalization", "trained", "activation", "no mask"),
        ("FusedNormalization", "trained", "residual", "mask"),
        ("FusedNormalization", "trained", "residual", "no mask"),
        ("FusedNormalization", "backward", "not trained", "residual", "mask"),
        ("FusedNormalization", "predict", "residual"),
        ("FusedAddition", "backward"),
        ("FusedAddition", "predict"),
        ("Rectifier", "mask"),
        ("Rectifier", "no mask"),
    ]
    return {", ".join(case): having(*case) for case in cases}


def _traits(mode, final):
    traits = {
        "backward": final.has_backward,
        "residual": len(final.input_shapes) > 1,
        "activation": getattr(final.layer, "_activation", None),
    }
    return {
        mode,
        *(name for name, present in traits.items() if present),
        "trained" if final.trained else "not trained",
        "mask" if "mask" in final.contract.tensors else "no mask",
        "statistics" if "gamma" in final.contract.weights else "no statistics",
    }

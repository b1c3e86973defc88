"""What a trial exercised, read from its recipe and from the plans that the product made."""

from collections import Counter
from itertools import pairwise

from tests.oracle import chains, network, training
from tests.oracle.images import PREPROCESSING
from tests.oracle.kinds import KINDS
from tests.oracle.optimizers import OPTIMIZERS, SCHEDULERS
from tests.oracle.trial import described


def features(recipe, records):
    """Every feature, and whether this trial had it."""
    found = _of_graph(recipe) | _of_types(recipe, records) | _of_calls(recipe) | _of_plans(records)
    return found | training.features(recipe, records) | chains.features(records)


def _of_graph(recipe):
    nodes = network.written_out(recipe.nodes, recipe.loss)
    reads = Counter(source for node in nodes for source in node.inputs)
    ends = network.ends(nodes)
    sums = [node.inputs for node in nodes if node.type == "addition"]
    forks = [node.name for node in nodes if node.type == "fork"]
    place = recipe.declared.index
    weighted = list(dict.fromkeys(name.partition("/")[0] for name in recipe.weights))
    frozen = [name in recipe.frozen for name in weighted]
    keywords = [given for _, given in described(recipe)]
    return {
        "fan-out": max(reads.values()) > 1,
        "a tensor added to itself": any(len(set(inputs)) < len(inputs) for inputs in sums),
        "a sum of three different tensors": any(len(set(inputs)) > 2 for inputs in sums),
        "inputs of different shapes": any(
            len({recipe.shapes[source] for source in node.inputs}) > 1 for node in recipe.nodes
        ),
        "several inputs": sum(not node.inputs for node in nodes) > 1,
        "data entering at another layer": any(n.input_shape and n.type != "input" for n in nodes),
        "several losses": sum(node.is_loss for node in ends) > 1,
        "a branch with no loss": not all(node.is_loss for node in ends),
        "both outputs used": any(reads[name, 0] and reads[name, 1] for name in forks),
        "only the first output used": any(reads[name, 0] and not reads[name, 1] for name in forks),
        "only the second output used": any(reads[name, 1] and not reads[name, 0] for name in forks),
        "activation=": any(node.activation for node in recipe.nodes),
        "flatten=": any(node.flatten for node in recipe.nodes),
        "loss=cross": recipe.loss == "cross",
        "loss= a type": recipe.loss in KINDS,
        "a loss layer": any(node.is_loss for node in recipe.nodes),
        "a forward reference": any(
            place(name) > place(node.name) for node in recipe.nodes for name, _ in node.inputs
        ),
        "a default input": any(not {"input_layers", "input_shape"} & set(k) for k in keywords),
        "a name in capitals": any(k["name"].isupper() for k in keywords),
        "a reference in capitals": any(k.get("input_layers", "").isupper() for k in keywords),
        "a frozen front": frozen[:1] == [True] and not all(frozen),
        "a frozen layer after a trained one": (False, True) in pairwise(frozen),
        "one thread": recipe.settings["threads"] == 1,
        "two threads": recipe.settings["threads"] == 2,
    }


# Types that no derivative flows through.
SOURCES = ("input", "weight", "constant_tensor", "embedding", *PREPROCESSING)

# Choices that send a type down another path.
VARIANTS = {
    "input": {"normalization": [True], "standardization": [True]},
    "activation": {"activation": ["relu", "sigmoid", "tanh", "softmax"]},
    "pooling2d": {"pooling": ["max", "average", "global_max", "global_average"]},
    "batch_normalization": {"axis": [None, 1, 2, 3], "weight_decay": [0.1]},
    "fully_connected": {"weight_regularizer": ["l2norm"], "disable_bias": [True], "lora_rank": [4]},
    "embedding": {"indices": [None, "from_one", "uint32"]},
    "conv2d": {"padding": ["same"], "dilation": [(2, 2)], "stride": [(2, 2)]},
}


def _of_types(recipe, records):
    """A type counts where a derivative flows through it, unless it is where data enters."""
    steps = [step for record in records for step in record.plan.routes["train"].schedule.steps]
    derived = {s.node for s in steps if any(role == "input_grad" for role, _ in s.writes)}
    derived |= chains.fused_into(derived, records)
    nodes = [node for node in recipe.nodes if node.name in derived or node.type in SOURCES]
    drawn = [name for name, kind in KINDS.items() if kind.frequency or name in SOURCES]
    found = {name: any(node.type == name for node in nodes) for name in drawn}
    for name, variants in VARIANTS.items():
        for key, values in variants.items():
            given = [node.properties.get(key) for node in nodes if node.type == name]
            found |= {f"{name} with {key}={value}": value in given for value in values}
    for name in ("batch_normalization", "dropout", "tracker"):
        found[f"frozen {name}"] = any(n.type == name and n.name in recipe.frozen for n in nodes)
    found |= {name: recipe.optimizer[0] == name for name in OPTIMIZERS}
    found |= {name: recipe.scheduler[0] == name for name in SCHEDULERS}
    found["a warm-up"] = "warmup_steps" in recipe.scheduler[1]
    for key in ("label_smoothing", "class_weights"):
        found[key] = any(key in node.properties for node in nodes)
    return found | {key: key in recipe.optimizer[1] for key in ("momentum", "torch_ref")}


def _of_calls(recipe):
    last = max(i for i, call in enumerate(recipe.calls) if call.method == "train_step")
    between = recipe.calls[:last]
    sizes = [call.samples for call in recipe.calls if call.method == "train_step"]
    switches = [call.trainable for call in between if call.method == "set_trainable"]
    return {
        "a batch that shrinks": any(b < a for a, b in pairwise(sizes)),
        "a batch that outgrows the plan": max(sizes[1:])
        > max(sizes[0], recipe.settings["batch_size"]),
        "a batch of one": 1 in sizes,
        "predict between steps": any(call.method == "predict" for call in between),
        "evaluate between steps": any(call.method == "evaluate" for call in between),
        "freezing between steps": False in switches,
        "thawing between steps": True in switches,
    }


def _of_plans(records):
    plan = records[0].plan
    steps = plan.routes["train"].schedule.steps

    def granted(offers):
        return [
            (a, b) for a, b in offers if len({plan.offset_bytes(t, "train") for t in (a, b)}) == 1
        ]

    forward = [step for step in steps if step.operation == "forward"]
    backward = [step for step in steps if step.operation == "derivative"]
    in_place = dict(pair for step in forward if not step.views for pair in granted(step.in_place))
    borders = {step.writes["result", 0].kind for step in steps if step.operation == "transpose"}
    return {
        "a chain of in-place layers": any(source in in_place for source in in_place.values()),
        "an in-place offer refused": any(s.in_place and not granted(s.in_place) for s in forward),
        "a derivative in place": any(granted(s.in_place) for s in backward if not s.views),
        "a view": any(granted(step.views) for step in forward),
        "a derivative as a view": any(granted(step.views) for step in backward),
        "a value across a layout border": "activation" in borders,
        "a derivative across a layout border": "derivative" in borders,
        "several outputs": len(plan.ports.outputs) > 1,
        "shared bytes": plan.arena_bytes < plan.unshared_bytes,
    }

"""What the generator adds to a graph of any types: embeddings, sharing, distribute and clipping."""

from dataclasses import replace

import numpy as np

from tests.oracle import network
from tests.oracle.kinds import KINDS, Site
from tests.oracle.tables import index_samples

# Types that take inputs of any one shape, and give a row for a row.
DISTRIBUTED = ["fully_connected", "batch_normalization", "dropout", "addition", "fork", "tracker"]
# Running statistics depend on the order of their uses, so other types share only along a path.
STATELESS = ["fully_connected", "conv2d", "embedding", "opaque"]


def grow(growth):
    """Sometimes add a node that only this module draws."""
    for chance, add in (0.04, _add_embedding), (0.2, _add_distributed), (0.2, _add_twin):
        if growth.chance(chance):
            add(growth)


def finish(growth):
    """Distribute some losses and clip some layers. Returns keys for the model."""
    limits = [1e-7, 0.01, 0.3, 100.0]  # off, nearly always reached, sometimes, and hardly ever
    clips = growth.chance(0.3)
    for i, node in enumerate(growth.nodes):
        if node.is_loss and growth.shapes[node.inputs[0]][0] == 1 and growth.chance(0.4):
            growth.nodes[i] = replace(node, distribute=True)
        elif clips and growth.chance(0.6):
            growth.nodes[i] = replace(node, clip_grad_by_norm=growth.random.choice(limits))
    return {"clip_grad_by_norm": growth.random.choice(limits)} if growth.chance(0.1) else {}


def samples(nodes, name, rng, shape):
    """Data for the node of that name."""
    (node,) = (node for node in nodes if node.name == name)
    if node.type == "embedding":
        return index_samples(rng, shape, **node.properties)
    return rng.normal(size=shape)


def _add_embedding(growth):
    shape = 1, 1, growth.random.choice([1, 3, 6])
    growth.add("embedding", KINDS["embedding"].draw(growth.random, shape), input_shape=shape)
    if growth.chance(0.4):
        _add_twin(growth, growth.nodes[-1])


def _add_distributed(growth):
    random = growth.random
    if not (rows := [v for v, shape in growth.shapes.items() if shape[0] == 1 and shape[1] > 1]):
        return
    type_name, shape = random.choice(DISTRIBUTED), growth.shapes[rows[-1]]
    alike = [value for value in rows if growth.shapes[value] == shape]
    inputs = (rows[-1], *random.choices(alike, k=type_name == "addition"))
    node = network.Node(
        f"dist{len(growth.nodes)}",
        type_name,
        KINDS[type_name].draw(random, (1, 1, shape[2])),
        inputs,
        activation=random.choice([None, None, "tanh", "softmax"]),
        distribute=True,
    )
    site = Site(node.name, {}, training=False, rng=growth.rng)
    ys, _ = network.run_layer(node, site, [np.zeros((1, *shape))] * len(inputs))
    growth.nodes.append(node)
    growth.shapes |= {(node.name, i): y.shape[1:] for i, y in enumerate(ys)}
    growth.weights |= site.values


def _add_twin(growth, model=None):
    """A further use of some node's weights, which may itself be such a use."""
    weighted = {name.partition("/")[0] for name in growth.weights}
    owners = network.owners(growth.nodes)
    if not (candidates := [node for node in growth.nodes if owners[node.name] in weighted]):
        return
    model = model or growth.random.choice(candidates)
    if model.type == "tracker":  # its second use would depend on the first through a statistic
        return
    sources = list(growth.shapes)
    if model.type not in STATELESS:
        last = [node.name for node in growth.nodes if owners[node.name] == owners[model.name]][-1]
        sources = [value for value in sources if value[0] in _from(growth.nodes, last)]
    shapes = [growth.shapes[source] for source in model.inputs]
    choices = [[value for value in sources if growth.shapes[value] == shape] for shape in shapes]
    if not all(choices) or not (model.inputs or model.type in STATELESS):
        return
    name, inputs = f"twin{len(growth.nodes)}", tuple(map(growth.random.choice, choices))
    growth.nodes.append(replace(model, name=name, inputs=inputs, shared_from=model.name))
    growth.shapes |= {(name, i): s for (of, i), s in growth.shapes.items() if of == model.name}


def _from(nodes, name):
    """That node, and those that depend on it."""
    reached = {name}
    for node in nodes:
        if any(source in reached for source, _ in node.inputs):
            reached.add(node.name)
    return reached


def features(recipe, records):
    """As `features.features`, for what is drawn here."""
    steps = [step for record in records for step in record.plan.routes["train"].schedule.steps]
    derived = {s.node for s in steps if any(role == "input_grad" for role, _ in s.writes)}
    learned = {s.node for s in steps if any(role == "grad" for role, _ in s.writes)}
    twins = [node for node in recipe.nodes if node.shared_from and node.name in learned]
    spread = [node for node in recipe.nodes if node.distribute and node.name in derived]
    by_rows = [step for step in steps if ("grad_rows", 0) in step.reads]
    clipped = [(r.unclipped[name], r.gradients[name]) for r in records for name in r.unclipped]
    return {
        "shared weights": bool(twins),
        "shared running statistics": any(n.type == "batch_normalization" for n in twins),
        "a shared embedding": any(node.type == "embedding" for node in twins),
        "a distributed layer": any(not node.is_loss for node in spread),
        "a distributed loss": any(node.is_loss for node in spread),
        "a gradient that is clipped": any(not np.array_equal(a, b) for a, b in clipped),
        "a gradient under its limit": any(np.array_equal(a, b) for a, b in clipped),
        "the model's clip_grad_by_norm": "clip_grad_by_norm" in recipe.settings and bool(clipped),
        "a row-sparse gradient made dense": any(step.operation == "densify" for step in steps),
        "an update a chunk at a time": bool(by_rows),
    }

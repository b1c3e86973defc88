"""SimpleShot (Wang, Chao, Weinberger and van der Maaten, 2019): the nearest class mean wins."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import nntrainer_core as nn
from nntrainer_plugins.personalizing.features import Features, Source, unit_length
from nntrainer_plugins.personalizing.labelled import Labelled, is_folder

VARIANTS = ("un", "l2n", "cl2n")
_CLASSES = "classes"
LEARNT = ("input_scaling", "data_notes")


def simple_shot(
    backbone: Source,
    x: Any,
    labels: Any = None,
    *,
    variant: str = "cl2n",
    center: ArrayLike | None = None,
    **settings: Any,
) -> nn.Model:
    """A classifier that has learnt from a few samples of each class, with no gradients.

    `backbone` is a name, a file or an `nn.backbone(...)`. `x` is a folder of class folders, a CSV
    file of texts and classes, or arrays with a class name for each sample in `labels`.
    `settings` are those of `nn.Model`.

    The variant UN compares features as they are, L2N at unit length, and CL2N first subtracts
    `center`: by default the mean of these samples' features. It never moves afterwards.
    """
    if (name := str(variant).lower()) not in VARIANTS:
        raise nn.Error(f"found {variant!r:.40}, but it needs UN, L2N or CL2N", key="variant")
    if center is not None and name != "cl2n":
        raise nn.Error("only the variant CL2N has one", key="center")
    features = Features.of(backbone, from_images=is_folder(x), threads=settings.get("threads"))
    samples = Labelled.of(x, labels, lambda: features.alone)
    samples.need_two_classes()
    return learn_means(features, samples, name, center, settings)


def add_classes(model: nn.Model, x: Any, labels: Any = None) -> nn.Model:
    """A copy of a SimpleShot model that knows these samples too, given as to `simple_shot`.

    New names follow the old ones. A sample of a known class joins its mean, and every other class
    stays as it was, bit for bit.
    """
    samples, description = Labelled.of(x, labels, lambda: model), model.description
    names, means = grown(model, samples)
    *front, last = description.layers
    settings: dict[str, Any] = description.settings.given_properties() | {"class_names": names}
    settings |= dict.fromkeys(["epochs", "save_path", "save_best_path"])
    wider = nn.Model([*front, last.with_properties(num_class=len(names))], **settings)
    for name in model.weights:
        wider.weights[name] = means[name] if name in means else model.weights[name]
    take_in(wider, samples)
    return wider


def learn_means(
    features: Features,
    samples: Labelled,
    variant: str,
    center: ArrayLike | None,
    settings: dict[str, Any],
) -> nn.Model:
    beside_bytes = 4 * features.width * 2 * len(samples.names)
    at_once = features.samples_at_once(nn.Settings(**settings), beside_bytes)
    settings = settings | {"batch_size": at_once}
    head = _head(variant, features.width, len(samples.names))
    model = features.model(head, class_names=samples.names, **settings)
    if variant != "cl2n" or center is not None:
        if center is not None:
            model.weights["center/mean"] = center
        take_in(model, samples)
        return model

    # The means need the center, and a second pass through the backbone would double the time.
    model.fit(data := samples.producer(samples.names), epochs=0)  # learns how to read the data
    learnt = {key: getattr(model.description.settings, key) for key in LEARNT}
    vectors = features.model([], **settings | learnt).predict(data)
    if not np.isfinite(vectors).all():
        raise nn.Error("the backbone gives NaN or infinity for some of the samples")
    alone = nn.Model([nn.layer("input", name="features", input_shape=features.width), *head])
    alone.weights["center/mean"] = vectors.mean(0, np.float64)
    alone.fit(vectors, samples.classes, shuffle=False)
    for name, values in alone.weights.items():
        model.weights[name] = values
    return model


def grown(model: nn.Model, samples: Labelled) -> tuple[list[str], dict[str, nn.Array]]:
    """The class names with those of the samples, and the last layer's weights with their rows."""
    last, known = model.description.layers[-1], model.class_names
    if not (known and isinstance(last, nn.AppContext.default().find(nn.Layer, "centroid_knn"))):
        raise nn.Error(
            "classes can be added only to a SimpleShot model: one that ends in centroid_knn, and "
            "has class names"
        )
    if getattr(last, "keep_means", False) or model.description.optimizer:
        raise nn.Error("the model must learn class means, and nothing else")
    names, means = list(dict.fromkeys([*known, *samples.names])), {}
    for name in f"{last.name}/map", f"{last.name}/num_samples":
        old = model.weights[name]
        means[name] = np.zeros((len(names), *old.shape[1:]), np.float32)
        means[name][: len(known)] = old
    return names, means


def take_in(model: nn.Model, samples: Labelled) -> None:
    model.fit(samples.producer(model.class_names or ()), epochs=1, shuffle=False)


def _head(variant: str, width: int, classes: int) -> Sequence[nn.Layer]:
    mean = {"dim": width, "weight_name": "mean", "weight_initializer": "zeros", "trainable": False}
    centering = [
        nn.layer("weight", name="center", **mean),
        nn.layer("subtract", name="centered", input_layers="features, center"),
    ]
    return [
        *(centering if variant == "cl2n" else ()),
        *([] if variant == "un" else [unit_length()]),
        nn.layer("centroid_knn", name=_CLASSES, num_class=classes),
    ]

"""Which of a model's inputs and outputs are images, whose axes a format may want in its order."""

from collections.abc import Collection, Sequence

from nntrainer_plugins.formats.exporting.traced import Traced

NCHW, NHWC = (0, 1, 2, 3), (0, 2, 3, 1)

_FROM_NHWC = (0, 3, 1, 2)
_ON_IMAGES = {"convolve", "deconvolve", "pool", "upsample"}


def images_among(steps: Sequence[Traced], elementwise: Collection[str]) -> set[int]:
    """The serials of values with several channels, and of the planes that windows read or write."""
    planes = {step.serial for step in steps if step.op in _ON_IMAGES}
    keeping = {*elementwise, "pad", "concatenate"}
    for step in steps:
        if step.op in keeping and _read_by(step) & planes:
            planes.add(step.serial)
    for step in reversed(steps):
        if step.op in _ON_IMAGES or (step.op in keeping and step.serial in planes):
            planes |= _read_by(step)

    # Around an imported TFLite file, the model's own values are already height:width:channel.
    before, after = set[int](), set[int]()
    for step in reversed(steps):
        turns = step.op == "transpose" and step.how["axes"] == _FROM_NHWC
        if (turns and step.serial in planes) or (step.op in keeping and step.serial in before):
            before |= _read_by(step)
    for step in steps:
        turns = step.op == "transpose" and step.how["axes"] == NHWC
        keeps = step.op in keeping or step.op == "softmax"
        if (turns and _read_by(step) & planes) or (keeps and _read_by(step) & after):
            after.add(step.serial)
    return {
        step.serial
        for step in steps
        if step.ndim == 4
        and (step.shape[1] > 1 or (step.shape[2] > 1 and step.serial in planes))
        and step.serial not in (before if step.op == "input" else after)
    }


def _read_by(step: Traced) -> set[int]:
    return {x.serial for x in step.operands if isinstance(x, Traced)}

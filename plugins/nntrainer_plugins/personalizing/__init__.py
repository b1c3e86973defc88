"""A classifier of one's own on a frozen backbone: what `nntrainer personalize` does."""

from nntrainer_plugins.personalizing.few_shot import add_classes, simple_shot

__all__ = ["add_classes", "simple_shot"]

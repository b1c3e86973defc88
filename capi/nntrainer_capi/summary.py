"""The text of `ml_train_model_get_summary`."""

import nntrainer_core as nn
from nntrainer_capi.model import Model


def summary(model: Model, level: str) -> str:
    lines = [repr(_result(model, level))] if level.startswith("model_") else _lines(model, level)
    return "".join(f"{line}\n" for line in lines)


def _result(model: Model, level: str) -> float:
    last = model.last_epoch
    if last and level == "model_train_loss":
        return float(last.loss)
    if not (last and (score := last.validation)):
        return 0.0
    return float(score.loss if level == "model_valid_loss" else 100 * (score.accuracy or 0))


def _lines(model: Model, level: str) -> list[str]:
    if not model.is_compiled:
        layers = [f"{layer.name}: {layer.draft.type_name}" for layer in model.layers]
        return [*(layers * (level != "model")), f"Not compiled: {nn.counted(len(layers), 'layer')}"]
    plan, lines = model.compiled().plan(), []
    if level == "tensor":
        lines += [*(f"{w.name}: {':'.join(map(str, w.shape))}" for w in plan.weights), ""]
    if level != "model":
        lines += nn.plan_tables(plan, nn.AppContext.default())
    return [*lines, *nn.plan_summary(plan)]

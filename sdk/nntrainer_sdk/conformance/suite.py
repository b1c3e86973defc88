"""Choose the checks for a plugin, and run them."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import nntrainer_core as nn
from nntrainer_sdk.conformance.backbones import BACKBONE_CHECKS, BackboneRig
from nntrainer_sdk.conformance.callbacks import CALLBACK_CHECKS
from nntrainer_sdk.conformance.checks import Broken, Case, Check, Checks, Skipped, Unverifiable
from nntrainer_sdk.conformance.common import Rig, with_probes
from nntrainer_sdk.conformance.golden import GOLDEN_CHECKS, Golden, GoldenRig
from nntrainer_sdk.conformance.layer_rig import LayerRig
from nntrainer_sdk.conformance.layers import LAYER_CHECKS, LOSS_CHECKS
from nntrainer_sdk.conformance.optimizers import OPTIMIZER_CHECKS, SCHEDULER_CHECKS, OptimizerRig
from nntrainer_sdk.conformance.planners import PLANNER_CHECKS
from nntrainer_sdk.conformance.producers import PRODUCER_CHECKS, ProducerRig

Subject = str | type[nn.Plugin]
Cases = Iterable[nn.Example | Mapping[str, Any]]

KINDS: dict[str, tuple[type[nn.Plugin], type[Rig], Checks[Any]]] = {
    "layer": (nn.Layer, LayerRig, LAYER_CHECKS),
    "loss": (nn.Loss, LayerRig, LOSS_CHECKS),
    "optimizer": (nn.Optimizer, OptimizerRig, OPTIMIZER_CHECKS),
    "scheduler": (nn.Scheduler, Rig, SCHEDULER_CHECKS),
    "producer": (nn.Producer, ProducerRig, PRODUCER_CHECKS),
    "planner": (nn.Planner, Rig, PLANNER_CHECKS),
    "callback": (nn.Callback, Rig, CALLBACK_CHECKS),
    "backbone": (nn.Backbone, BackboneRig, BACKBONE_CHECKS),
}

# No two axes are equal, so that one taken for another shows.
_DEFAULT_SHAPES = ("1:1:7", "1:4:5", "2:4:5")


@dataclass(frozen=True)
class Result:
    """`message` is the failure in full, the reason for a skip, or a passed check's remark.

    `error` is what the plugin raised, if it did, with its traceback.
    """

    check: str
    case: str
    status: Literal["passed", "failed", "skipped"]
    message: str = ""
    error: BaseException | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Report:
    name: str
    kind: str
    results: Sequence[Result]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.status == "failed"]

    @property
    def passed(self) -> bool:
        """Nothing failed, and something was checked."""
        return not self.failures and any(result.status == "passed" for result in self.results)


@dataclass(frozen=True)
class Item:
    """One check on one case."""

    check: Check[Any]
    rig: Rig
    skip_reason: str | None

    @property
    def case(self) -> str:
        return str(self.rig.case.example)

    def run(self) -> Result:
        name, raised = self.check.name, None
        if self.skip_reason:
            return Result(name, self.case, "skipped", self.skip_reason)
        try:
            return Result(name, self.case, "passed", self.check.run(self.rig) or "")
        except Skipped as skipped:
            return Result(name, self.case, "skipped", str(skipped))
        except Broken as broken:
            found, has_cause = str(broken), not isinstance(broken, Unverifiable)
        except Exception as error:
            raised, has_cause = error, False
            found = (
                str(error) if isinstance(error, nn.Error) else f"{type(error).__name__}: {error}"
            )
        lines = [f"Promise: {self.check.promise}", f"Found: {found.rstrip('.')}."]
        lines += [f"Usual cause: {self.check.usual_cause}."] if has_cause else []
        return Result(name, self.case, "failed", "\n".join(lines), raised)


def check(
    subject: Subject,
    cases: Cases | None = None,
    *,
    kind: str | None = None,
    skip: Mapping[str, str] | None = None,
    app_context: nn.AppContext | None = None,
) -> Report:
    """Run the conformance suite on a type, given by its name or as a class.

    cases  `Example`s, or dicts of their keywords. By default the class's own `examples`, or else
           its defaults on a few shapes.
    kind   settles a name that two kinds share
    skip   {check: reason}
    """
    items = collect(subject, cases, kind=kind, skip=skip, app_context=app_context)
    case = items[0].rig.case
    return Report(case.app.name_of(case.cls), case.cls.plugin_kind, [item.run() for item in items])


def collect(
    subject: Subject,
    cases: Cases | None = None,
    *,
    kind: str | None = None,
    skip: Mapping[str, str] | None = None,
    app_context: nn.AppContext | None = None,
) -> list[Item]:
    """Every check that applies, on every case. There is at least one that will run."""
    skip, items = dict(skip or {}), []
    for rig in rigs(subject, cases, kind, app_context):
        checks = GOLDEN_CHECKS if isinstance(rig, GoldenRig) else KINDS[rig.case.cls.plugin_kind][2]
        items += [Item(each, rig, skip.get(each.name)) for each in checks if _applies(each, rig)]
    known = {item.check.name for item in items}
    for name, reason in skip.items():
        if name not in known:
            raise nn.Error(f"there is no check '{name}' to skip. {nn.suggestion(name, known)}")
        if not isinstance(reason, str) or not reason.strip():
            raise nn.Error(f"skipping the check '{name}' needs a reason, in words")
    if all(item.skip_reason for item in items):
        raise nn.Error("no check would run, so nothing would be proved")
    return items


def rigs(
    subject: Subject, cases: Cases | None, kind: str | None, app_context: nn.AppContext | None
) -> Iterator[Rig]:
    app = app_context or nn.AppContext.default()
    cls = _find(subject, kind, app) if isinstance(subject, str) else subject
    app = with_probes(app)
    if not (isinstance(cls, type) and getattr(cls, "plugin_kind", None) in KINDS):
        raise nn.Error(f"{cls!r} cannot be checked: the suite is for {', '.join(KINDS)} classes")
    if app.provider_of(cls) is None:
        app.register(cls, replace=True)
    for given in (cls.examples or [nn.Example()]) if cases is None else cases:
        example = given if isinstance(given, nn.Example) else nn.Example(**given)
        if isinstance(example, Golden):
            yield GoldenRig(Case(cls, example, app))
        else:
            yield from _with_shapes(cls, example, app)


def _find(name: str, kind: str | None, app: nn.AppContext) -> type[nn.Plugin]:
    if kind is not None and kind not in KINDS:
        raise nn.Error(f"there is no kind '{kind}' to check. {nn.suggestion(kind, KINDS)}")
    names = {
        each: {provider.name for provider in app.providers(base.plugin_group)}
        for each, (base, _, _) in KINDS.items()
        if kind in (None, each)
    }
    having = [each for each in names if name.lower().rpartition(":")[2] in names[each]]
    if not having:
        hint = nn.suggestion(name, set().union(*names.values()))
        raise nn.Error(f"no installed {kind or 'plugin'} is called '{name}'. {hint}")
    if len(having) > 1:
        raise nn.Error(f"'{name}' is a {' and a '.join(having)}: give the kind (--kind)")
    return app.find(KINDS[having[0]][0], name)


def _with_shapes(cls: type[nn.Plugin], example: nn.Example, app: nn.AppContext) -> list[Rig]:
    """The example as it is if it gives its shapes, and else on the default ones that it takes."""
    rig_class = KINDS[cls.plugin_kind][1]

    def rig(**shapes: Any) -> Rig:
        shaped = copy.copy(example)
        vars(shaped).update({k: v for k, v in shapes.items() if getattr(example, k) is None})
        return rig_class(Case(cls, shaped, app))

    attempts = [[rig()]]
    if rig_class is ProducerRig:
        attempts = [[rig(input_shape="1:4:5", label_shape="3")]]
    elif rig_class is LayerRig and example.input_shape is None:
        attempts = [
            [rig(input_shape=",".join([shape] * inputs)) for shape in _DEFAULT_SHAPES]
            for inputs in (1, 2, 3)
        ]
    # A clean refusal rules a case out. A crash is for the checks to report, unless it only comes
    # from guessing the wrong number of inputs.
    outcomes = [[(each, _probed(each)) for each in attempt] for attempt in attempts]
    working = [tried for tried in outcomes if any(error is None for _, error in tried)]
    for tried in working or outcomes:
        if taken := [each for each, error in tried if not _is_refusal(error)]:
            return taken
    if example.properties or example.setup or example.input_shape:
        return attempts[0][:1]  # the author's own case: its checks fail, and show why
    raise nn.Error(
        f"{cls.__name__} cannot be checked with its defaults: {outcomes[0][0][1]}. Give the class "
        "`examples = [nn.Example(input_shape=..., ...)]`, with the properties that it needs."
    )


def _probed(rig: Rig) -> Exception | None:
    try:
        rig.probe()
    except Exception as error:
        return error
    return None


def _is_refusal(error: Exception | None) -> bool:
    return type(error) is nn.Error and error.__cause__ is None


def _applies(each: Check[Any], rig: Rig) -> bool:
    try:
        return bool(each.applies(rig))
    except Exception:
        return True  # it cannot even be asked, and the check will say why

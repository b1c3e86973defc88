"""The part of a checkpoint's progress that says where `fit` stood."""

import json
import warnings
from typing import Any

import nntrainer_core as nn


def progress_text(progress: nn.Progress) -> str:
    kept = {key: value for key, value in progress.run.callbacks.items() if _is_json(key, value)}
    # `finished` is only about the callbacks' state, so without any it must not tell files apart.
    run = vars(progress.run) | {"finished": progress.run.finished and bool(kept), "callbacks": kept}
    entries = vars(progress) | {"run": run}
    return json.dumps({k: v for k, v in entries.items() if k != "changed" or v})


def _is_json(key: str, value: Any) -> bool:
    """A callback's slip must not keep the weights from being saved."""
    try:
        json.dumps({key: value})
    except (TypeError, ValueError, RecursionError) as error:
        warnings.warn(f"run.state[{key!r}] is not saved: {error}", stacklevel=1)
        return False
    return True


def run_state(entry: Any) -> nn.RunState | None:
    """None if the entry is damaged. Keys that it lacks have their defaults."""
    if not isinstance(entry, dict):
        return None
    run = nn.RunState(**{key: entry[key] for key in vars(nn.RunState()) if key in entry})
    sound = (
        _are([run.samples, run.loss, run.finished, run.callbacks], int, float, bool, dict)
        and all(each is None or _are([each], int) for each in (run.length, run.checksum))
        and (run.mark is None or (_are(run.mark, int, str) and run.mark[0] <= run.samples))
        and (run.best is None or _are(run.best, float, float, int))
    )
    return run if sound else None


def _are(values: Any, *kinds: type) -> bool:
    if not isinstance(values, list) or [type(value) for value in values] != list(kinds):
        return False
    return all(0 <= value < 1 << 63 for value in values if type(value) is int)

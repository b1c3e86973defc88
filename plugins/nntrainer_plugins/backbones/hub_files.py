"""A model's files in the Hugging Face hub's local cache, downloaded where they are missing."""

import contextlib
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import nntrainer_core as nn
from nntrainer_plugins.architectures.folder import CONFIG
from nntrainer_plugins.extras import missing_extra

try:
    # The package imports its client on first use, which a cached model never gets to.
    import huggingface_hub
    from huggingface_hub import constants
except ImportError:
    raise missing_extra("hub", "there is no such folder, and a name on the hub") from None

ANSWER_SECONDS = 10


class _Unreachable(nn.Error):
    pass


class Snapshot:
    """The files of one commit. Its `folder` has the config from the start.

    The cache's documented layout is read directly, since the client costs 16 MiB to import.
    """

    def __init__(self, name: str, revision: str) -> None:
        self._name = name
        self._root = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
        ref = self._root / "refs" / revision
        commit = ref.read_text().strip() if os.path.isfile(ref) else revision
        self.folder = self._root / "snapshots" / commit
        if not os.path.isfile(self.folder / CONFIG):
            if not (config := self._download(CONFIG, revision)):
                raise nn.Error(f"the hub has it, but with no {CONFIG}")
            self.folder = config.parent

    def fetch(self, files: Sequence[str]) -> None:
        """Those of `files` that the model has."""
        commit = self.folder.name
        # The client notes what a commit lacks too, but not where a mirror answers a bare 404.
        absent = self._root / ".nntrainer_absent" / commit
        known = self.folder, self._root / ".no_exist" / commit, absent
        unknown = [f for f in files if not any((d / f).exists() for d in known)]
        # Weights come last, so that a download that broke off never looks whole.
        for file in sorted(unknown, key=_holds_weights):
            try:
                if not self._download(file, commit) and not _holds_weights(file):
                    with contextlib.suppress(OSError):
                        (absent / file).parent.mkdir(parents=True, exist_ok=True)
                        (absent / file).touch()
            except _Unreachable:
                if any(map(_holds_weights, unknown)):
                    raise
                warnings.warn(
                    f"{self._name}: the hub cannot be reached, so it is read without these files, "
                    f"which it may not have anyway: {', '.join(unknown[unknown.index(file) :])}",
                    stacklevel=1,
                )
                return

    def _download(self, file: str, revision: str) -> Path | None:
        from huggingface_hub import errors

        try:
            # A download would try again for half a minute before it gave up on a dead hub.
            url = huggingface_hub.hf_hub_url(self._name, file, revision=revision)
            huggingface_hub.get_hf_file_metadata(url, timeout=ANSWER_SECONDS)
            return Path(huggingface_hub.hf_hub_download(self._name, file, revision=revision))
        except errors.RevisionNotFoundError:
            raise nn.Error(f"the hub has no revision '{revision}' of it", key="revision") from None
        except errors.HFValidationError:
            raise nn.Error("there is no such folder, and the hub allows no such name") from None
        except Exception as error:  # the client's HTTP library differs among its versions
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status == 404 and (file != CONFIG or isinstance(error, errors.EntryNotFoundError)):
                return None
            if status in (401, 403, 404):
                raise nn.Error(
                    f"there is no such folder, and the hub has no such model (HTTP {status} for "
                    f"{file}). A private or gated one needs HF_TOKEN."
                ) from None
            if isinstance(error, OSError) and error.filename:
                raise nn.Error(f"cannot write {error.filename}: {error.strerror}") from None
            cause = f"HTTP {status}" if status else str(error).partition("\n")[0][:200]
            raise _Unreachable(
                f"its {file} is not in the local cache, and the hub at {constants.ENDPOINT} cannot "
                f"be reached: {cause or type(error).__name__}"
            ) from None


def _holds_weights(file: str) -> bool:
    return file.endswith(".safetensors")

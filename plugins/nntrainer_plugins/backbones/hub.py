"""The runner for a folder with a `config.json`, and for the same on the Hugging Face hub."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.architectures.folder import CONFIG, read_json
from nntrainer_plugins.backbones.examples import hub_example


class Hub(nn.Backbone):
    """A folder, or a name such as timm/resnet18.a1_in1k on the Hugging Face hub (the extra `hub`).

    Its `config.json` picks an architecture. Only the files which that needs are downloaded, and a
    model that is in the hub's local cache is read from there, with no request.
    """

    revision: str = nn.prop(default="main", help="A branch, tag or commit on the hub.")

    examples = (nn.Example(setup=hub_example, input_range=(1, 7), fixed_inputs=[0]),)

    def validate(self) -> None:
        if not re.fullmatch(r"\w[\w.\-]*(/\w[\w.\-]*)*", self.revision):
            raise nn.Error(f"{self.revision!r:.60} is no branch, tag or commit", key="revision")

    def read(self, source: Path) -> nn.Pretrained:
        if os.path.isdir(source):
            if "revision" in self.given_properties():
                raise nn.Error("a folder has none: it is for a name on the hub", key="revision")
            config = read_json(source, CONFIG)
            return self._architecture(config).read(source, config)
        from nntrainer_plugins.backbones.hub_files import Snapshot

        snapshot = Snapshot(source.as_posix(), self.revision)
        config = read_json(snapshot.folder, CONFIG)
        architecture = self._architecture(config)
        snapshot.fetch(architecture.files)
        return architecture.read(snapshot.folder, config)

    def _architecture(self, config: Mapping[str, Any]) -> nn.Architecture:
        """transformers names the family, and timm a member of it, such as resnet18 or vit_base."""
        member = config.get("model_type") or config.get("architecture")
        if not isinstance(member, str):
            raise nn.Error(f"its {CONFIG} has neither a model_type nor an architecture")
        installed = sorted({each.name for each in self.app.providers(nn.Architecture.plugin_group)})
        rest = "" if config.get("model_type") else r"([\d_].*)?"
        fitting = [n for n in installed if re.fullmatch(re.escape(n) + rest, member.lower())]
        if not fitting:
            raise nn.Error(
                f"its architecture is {member!r:.60}, and those installed are "
                f"{', '.join(installed)}. A plugin can add one, or the model may have an ONNX file."
            )
        keys = {key: value for key, value in self.given_properties().items() if key != "revision"}
        architecture = self.app.create(nn.Architecture, max(fitting, key=len), **keys)
        architecture.app = self.app
        return architecture

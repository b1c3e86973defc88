import pytest

import nntrainer_core as nn
from tests.plugins.commands.running import runner, write_model


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder that holds model.ini, its data, and bare.ini."""
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path)
    return runner(capsys)


@pytest.fixture
def trained(run):
    """The model in trained.safetensors."""
    model = nn.Model.load("model.ini")
    model.fit()
    model.save("trained.safetensors")
    return model

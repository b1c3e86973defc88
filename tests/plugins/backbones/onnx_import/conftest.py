import pytest

from tests.plugins.backbones.onnx_import.nets import Net


@pytest.fixture
def net(tmp_path):
    return Net(tmp_path)

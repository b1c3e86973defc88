"""The parts of the element that need no GStreamer. Real pipelines are in tests/pipelines."""

import numpy as np
import pytest
from PIL import Image

import nntrainer_core as nn
from nntrainer_plugins.gstreamer import running
from nntrainer_plugins.gstreamer.frames import FORMATS, Frames
from nntrainer_plugins.gstreamer.tensors import Tensors, output_fields
from nntrainer_plugins.producers.image_file import read_image
from tests.support import dense, source


def taking(shape, **keys):
    return nn.Model([source(shape, name="x", flatten=True), dense(2)], **keys)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_frame_of_any_format_has_the_values_of_the_same_picture_in_a_file(channels, tmp_path):
    model, random = taking((channels, 9, 7)), np.random.default_rng(0)
    planes = dict(zip("RGBAxL", random.integers(0, 256, (6, 9, 7), np.uint8), strict=True))
    for name in FORMATS:
        order = "L" if name == "GRAY8" else name
        picture = np.dstack([planes[each] for each in "RGBAL" if each in order]).squeeze()
        Image.fromarray(picture).save(tmp_path / "frame.png")
        rows = np.dstack([planes[each] for each in order]).reshape(9, -1)
        data = bytes(3) + np.pad(rows, [(0, 0), (0, 5)], constant_values=7).tobytes()[:-5]
        (found,) = Frames(model, name, 7, 9).read(data, 3, rows.shape[1] + 5)
        np.testing.assert_array_equal(found[0], read_image(tmp_path / "frame.png", found.shape[1:]))
        with pytest.raises(nn.Error, match="cannot hold 7x9 pixels"):
            Frames(model, name, 7, 9).read(data[:-1], 3, rows.shape[1] + 5)


def test_a_flat_input_takes_the_pictures_that_it_remembers_or_any_of_its_size():
    assert Frames(taking(12), "GRAY8", 4, 3).read(bytes(12), 0, 4)[0].shape == (1, 1, 1, 12)
    with pytest.raises(nn.Error, match="have 36 values, but 'x' takes 12"):
        Frames(taking(12), "RGB", 4, 3)
    with pytest.raises(nn.Error, match="found frames of 4x3, but 'x' takes 3x4"):
        Frames(taking(12, data_notes={"images": {"shape": "1:4:3"}}), "GRAY8", 4, 3)


@pytest.mark.parametrize(
    ("dimensions", "batch"), [("4:3:2", 1), ("4:3:2:1", 1), ("4:3:2:5:1:1", 5), ("4:3:2:5:0:0", 5)]
)
def test_dimensions_are_read_from_the_innermost(dimensions, batch):
    x = np.arange(24 * batch, dtype=np.int32).reshape(batch, 2, 3, 4)
    reader = Tensors(taking("2:3:4"), 1, dimensions, "int32", "nchw")
    np.testing.assert_array_equal(reader.read(x.tobytes(), [x.nbytes])[0], x)


@pytest.mark.parametrize(
    ("count", "dimensions", "types", "message"),
    [
        (1, "2:4:3:1", "uint8", "takes 4:3:2:N .* would fit with input-layout=nhwc"),
        (1, "4:3", "uint8", "takes 4:3:2:N"),
        (1, "4:0:2", "uint8", "need a form like"),
        (1, "4:3:2", "object", "no tensor type 'object'"),
        (2, "4:3:2", "uint8", "num_tensors=2, but 1 dimensions"),
        (2, "4:3:2, 1", "uint8, uint8", "needs one for each of: x"),
        (17, "1," * 16 + "1", "int8," * 16 + "int8", "the limit is 16"),
    ],
)
def test_caps_that_do_not_fit_are_refused(count, dimensions, types, message):
    with pytest.raises(nn.Error, match=message):
        Tensors(taking("2:3:4"), count, dimensions, types, "nchw")


def test_tensors_must_agree_with_each_other_and_with_their_blocks():
    both = nn.layer("concat", input_layers="a, b", axis=3)
    model = nn.Model([source(2, name="a"), source(3, name="b"), both])
    assert 'dimensions=(string)"5:1:1:4"' in output_fields(model, 4)
    with pytest.raises(nn.Error, match=r"hold \[4, 1\] samples"):
        Tensors(model, 2, "2:4,3", "uint8,uint8", "nchw")
    with pytest.raises(nn.Error, match=r"3 \+ 2 bytes, but its caps need 2 \+ 3"):
        Tensors(model, 2, "2,3", "uint8,uint8", "nchw").read(bytes(5), [3, 2])
    with pytest.raises(nn.Error, match="a video frame fills one"):
        Frames(model, "RGB", 2, 1)


def test_a_class_name_stays_on_its_line():
    model = taking(2, loss="mse", class_names=["caf\xe9\n\x1b", "b"])
    shown = running.text(model, [np.float32([[0.75, 0.25]])]).decode()
    assert shown == "caf\xe9\\n\\x1b, score 0.7500\n"


def test_an_ini_file_needs_its_weights(tmp_path):
    (model := taking(2)).weights[name := next(iter(model.weights))] = np.eye(2)
    for suffix in ("ini", "bin"):
        model.save(tmp_path / f"m.{suffix}")
    given = dict.fromkeys(["weights", "adapter", "threads", "memory-budget"])
    given |= {"model": str(tmp_path / "m.ini"), "input-layout": "nchw"}
    with pytest.raises(nn.Error, match="holds no weights"):
        running.load(given)
    loaded = running.load(given | {"weights": str(tmp_path / "m.bin")})
    np.testing.assert_array_equal(loaded.weights[name], np.eye(2))

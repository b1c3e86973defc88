import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

import nntrainer_core as nn
from nntrainer_plugins.producers import image_file
from nntrainer_plugins.producers.image_list import ImageList
from tests.support import source


def seen(path, shape, /, **properties):
    found = nn.Model([source(shape)]).predict(nn.producer("images", path=path, **properties))
    return found.reshape(-1, *nn.Shape.parse(shape).sample)


@pytest.mark.parametrize(
    ("name", "mode", "colour", "options", "expected"),
    [
        ("a.png", "RGB", (255, 51, 0), {}, [1, 0.2, 0]),
        ("a.BMP", "RGB", (255, 51, 0), {}, [1, 0.2, 0]),
        ("a.jpg", "L", 51, {}, [0.2] * 3),
        ("a.png", "1", 1, {}, [1] * 3),
        ("a.png", "I;16", 13107, {}, [0.2] * 3),
        ("a.png", "P", (255, 51, 0), {}, [1, 0.2, 0]),
        ("a.png", "P", (255, 51, 0), {"transparency": 0}, [1] * 3),
        ("a.png", "RGBA", (0, 0, 255, 204), {}, [0.2, 0.2, 1]),
        ("a.png", "LA", (0, 204), {}, [0.2] * 3),
    ],
)
def test_every_mode_gives_what_a_viewer_shows(tmp_path, name, mode, colour, options, expected):
    Image.new(mode, (40, 24), colour).save(tmp_path / name, **options)
    rgb, grey = seen(tmp_path / name, "3:2:2"), seen(tmp_path, "1:2:2")
    np.testing.assert_allclose(rgb[0, :, 1, 1], expected, atol=1e-6)
    np.testing.assert_allclose(grey, np.dot(expected, [0.299, 0.587, 0.114]), atol=0.5 / 255)


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_exif_turns_the_image(tmp_path, orientation, turns):
    pixels = np.kron([[0, 51], [102, 255]], np.ones((8, 8))).astype(np.uint8)
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(seen(tmp_path, "1:16:16")[0, 0], np.rot90(pixels, turns) / 255, 1e-6)


@pytest.mark.parametrize("name", ["x.jpg", "x.png"])
@pytest.mark.parametrize("tag", [(282, 2, 3, b"72"), (296, 7, 4, b"inch")])
def test_a_cameras_mistyped_tag_does_no_harm(tmp_path, name, tag):
    tags = b"".join(struct.pack("<HHI4s", *each) for each in [(274, 3, 1, b"\6"), tag])
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    Image.fromarray(np.uint8([[255] * 8 + [0] * 8] * 8)).save(tmp_path / name, exif=exif)
    assert seen(tmp_path / name, "1:2:2").round().ravel().tolist() == [1, 1, 0, 0]


def test_a_phones_largest_photo_is_read_unless_it_must_be_held_whole(tmp_path, monkeypatch):
    assert image_file.MAX_JPEG_PIXELS >= 16_320 * 12_240
    monkeypatch.setattr(image_file, "MAX_PIXELS", 899)
    Image.new("L", (30, 30), 255).save(path := tmp_path / "x.jpg")
    assert seen(path, "1:2:2").min() == 1
    Image.new("L", (30, 30)).save(path, progressive=True)
    with pytest.raises(nn.Error, match="the limit is 899"):
        seen(path, "1:2:2")


def test_cropping_keeps_the_middle(tmp_path):
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 6)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    found = seen(tmp_path, "4", resize="crop", shape="1:2:2")
    np.testing.assert_allclose(found.ravel() * 255, [2, 3, 8, 9], 1e-6)


@pytest.fixture
def folder(tmp_path):
    def folder(name, shades):
        for kind, shade in shades.items():
            (tmp_path / name / kind).mkdir(parents=True)
            Image.new("L", (30, 30), shade).save(tmp_path / name / kind / "1.png")
            for stray in ("Thumbs.db", "._1.png", "../README.txt", "../cover.png"):
                (tmp_path / name / kind / stray).write_text("no image")
        return nn.producer("images", path=tmp_path / name)

    return folder


def test_other_sets_and_arrays_are_read_as_the_training_set_was(folder, classifier, tmp_path):
    model = classifier("1:2:2", valid_set=folder("valid", {"Pig": 250}))
    train = folder("train", {"pig": 250, "cat": 0, "dog": 99}).with_properties(standardize=True)
    (result,) = model.fit(train)
    model.save(tmp_path / "m.safetensors")
    model = nn.Model.load(tmp_path / "m.safetensors")
    assert model.class_names == ("cat", "dog", "pig")
    pixels = np.full((1, 2, 2), 250, np.uint8)
    assert result.validation == model.evaluate(pixels, [2]) == model.evaluate(pixels / 255, [2])
    with pytest.raises(nn.Error, match="folder ox: the model has no class 'ox'"):
        model.evaluate(folder("test", {"ox": 1}))


def test_a_damaged_or_huge_image_is_named(folder, classifier, monkeypatch):
    images = folder("train", {"a": 0, "b": 1, "c": 2})
    path = images.path / "b" / "1.png"
    for data in (path.read_bytes()[:45], b"", b"<html>"):
        path.write_bytes(data)
        with pytest.raises(nn.Error, match=r"b/1\.png: (it is|the image is damaged)"):
            classifier("1:2:2").fit(images)
    monkeypatch.setattr(image_file, "MAX_PIXELS", 899)
    with pytest.raises(nn.Error, match=r"a/1\.png: it has 30 x 30 pixels"):
        classifier("1:2:2").fit(images)


def test_a_list_is_sorted_read_by_any_thread_and_not_held(tmp_path):
    (tmp_path / "a").mkdir()
    names = [f"a/{i * 7919 % 2000:0200}.png" for i in range(2000)]
    for name in names:
        (tmp_path / name).touch()
    tracemalloc.start()
    with closing(ImageList(tmp_path, in_folders=True)) as images:
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(lambda: [images[i] for i in range(2000)]).result() == sorted(names)
    assert peak_bytes < 200_000  # half of what the names take

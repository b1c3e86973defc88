"""Real gst-launch-1.0 pipelines. `make test-pipelines` fails where these would be skipped."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nntrainer_core as nn
from nntrainer_core.cli import main
from tests.support import ROOT, dense, source

RANDOM = np.random.default_rng(0)
SHOWN = "text/x-raw ! fdsink"
# As in an activated environment, whose Python the loader must not take for its own.
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def absent(reason):
    (pytest.fail if "NNTRAINER_NEEDS_GSTREAMER" in os.environ else pytest.skip)(reason)


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """A user's variables, in which GStreamer has already been run without ours."""
    if not shutil.which("gst-launch-1.0"):
        absent("gstreamer1.0-tools is not installed")
    registry = tmp_path_factory.mktemp("gstreamer") / "registry.bin"
    found = os.environ | {"GST_REGISTRY": str(registry), "PATH": PATH}
    subprocess.run(["gst-inspect-1.0", "fakesink"], env=found, capture_output=True)
    return found


@pytest.fixture(scope="module")
def environment(shell):
    command = ["nntrainer", "config", "--gstreamer", "--json"]
    done = subprocess.run(command, env=shell, capture_output=True, text=True)
    if done.returncode == 2:
        absent(done.stderr)
    words = json.loads(done.stdout.splitlines()[-1])["gstreamer"]
    found = shell | dict(word.split("=", 1) for word in words)
    for name in ("python", "pngdec", "videoconvert"):
        if subprocess.run(["gst-inspect-1.0", name], env=found, capture_output=True).returncode:
            absent(f"GStreamer has no '{name}'. docs/pipelines.md lists the packages.")
    return found


@pytest.fixture
def launch(environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layers = [source("3:6:5", name="image", flatten=True), dense(3, activation="softmax")]
    nn.Model(layers, loss="cross", optimizer="adam").save("m.safetensors")

    def run(pipeline, *, fails=False, flag="-q", **variables):
        command = ["gst-launch-1.0", flag, *shlex.split(pipeline)]
        done = subprocess.run(
            command, env=environment | variables, capture_output=True, text=True, timeout=120
        )
        assert "Traceback" not in done.stderr
        assert (done.returncode in (1, 255)) if fails else not done.returncode, done.stderr
        return done.stderr if fails else done.stdout

    return run


def test_image_files_get_the_answers_of_predict(launch, capsys):
    """Rows of 5 RGB pixels are padded to 16 bytes."""
    for i in range(12):
        name = ("blue", "green", "red")[i % 3]
        pixels = RANDOM.integers(0, 120, (6, 5, 3), np.uint8)
        pixels[..., 2 - i % 3] += 100
        for folder in (Path("train", name), Path("new")):
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{i:02}.png")
    model = nn.Model.load("m.safetensors")
    model.fit(nn.producer("images", path="train", standardize=True), epochs=60)
    model.save("m.safetensors")

    assert main(["predict", "m.safetensors", "new"]) == 0
    expected = [line.partition(": ")[2] for line in capsys.readouterr().out.splitlines()]
    assert len({line.partition(",")[0] for line in expected}) == 3
    files = "multifilesrc location=new/%02d.png caps=image/png,framerate=1/1 ! pngdec"
    assert launch(f"{files} ! nntrainer model=m.safetensors ! {SHOWN}").splitlines() == expected


def test_formats_and_strides_do_not_change_the_answer(launch):
    pixels = RANDOM.integers(0, 256, (6, 5, 3), np.uint8)
    np.pad(pixels.reshape(6, 15), [(0, 0), (0, 17)], constant_values=99).tofile("frame")
    formats = ["RGB", "BGR", "RGBx", "xBGR", "BGRA"]
    frame = "rawvideoparse format=rgb width=5 height=6 plane-strides=<32> frame-size=192"
    branches = [
        f"t. ! queue ! videoconvert ! video/x-raw,format={name} ! nntrainer model=m.safetensors "
        f"! filesink location={name}"
        for name in formats
    ]
    launch(f"filesrc location=frame ! {frame} ! tee name=t {' '.join(branches)}")
    expected = nn.Model.load("m.safetensors").predict(pixels.transpose(2, 0, 1)[None] / 255)
    for name in formats:
        np.testing.assert_allclose(np.fromfile(name, np.float32), expected[0], rtol=1e-5)


def test_videoscale_is_told_the_models_size(launch):
    camera = "videotestsrc num-buffers=2 ! video/x-raw,format=I420,width=64,height=48"
    lines = launch(
        f"{camera} ! videoconvert ! videoscale ! nntrainer model=m.safetensors ! {SHOWN}"
    )
    assert re.fullmatch(r"(class \d, score 0\.\d{4}\n){2}", lines)


@pytest.mark.parametrize("batch", [1, 35])
def test_several_tensors_go_in_and_come_out(launch, batch):
    layers = [
        source("2:3:4", name="a", flatten=True),
        source(5, name="b"),
        nn.layer("concat", name="both", input_layers="a, b", axis=3),
        dense(2, name="first"),
        dense(7, name="second", input_layers="both"),
    ]
    (model := nn.Model(layers)).save("two.safetensors")
    a = RANDOM.normal(size=(2, batch, 2, 3, 4)).astype(np.float32)
    b = RANDOM.integers(-9, 9, (2, batch, 5), np.int16)
    Path("in").write_bytes(b"".join(a[i].tobytes() + b[i].tobytes() for i in range(2)))
    caps = f"num_tensors=2,dimensions=4:3:2:{batch}.5:{batch},types=float32.int16,framerate=30/1"
    shown = launch(
        f"filesrc location=in blocksize={a[0].nbytes + b[0].nbytes} ! other/tensors,{caps} "
        "! nntrainer model=two.safetensors threads=1 ! filesink location=out",
        flag="-v",
    )
    assert (
        f'format=(string)static, num_tensors=(int)2, dimensions=(string)"2:1:1:{batch},7:1:1:'
        f'{batch}", types=(string)"float32,float32", framerate=(fraction)30/1'
    ) in shown.replace("\\", "")
    expected = [each.ravel() for i in range(2) for each in model.predict([a[i], b[i]])]
    np.testing.assert_allclose(np.fromfile("out", np.float32), np.concatenate(expected), atol=1e-5)


def test_the_batch_may_change_within_a_stream(launch):
    x = RANDOM.normal(size=(4, 3, 6, 5)).astype(np.float32)
    parts = []
    for name, part in ("one", x[:1]), ("three", x[1:]):
        part.transpose(0, 2, 3, 1).tofile(name)
        caps = f"other/tensor,dimension=3:5:6:{len(part)},type=float32"
        parts.append(f"filesrc location={name} ! {caps} ! c.")
    element = "nntrainer model=m.safetensors input-layout=nhwc"
    launch(f"concat name=c ! {element} ! filesink location=out {' '.join(parts)}")
    expected = nn.Model.load("m.safetensors").predict(x).ravel()
    np.testing.assert_allclose(np.fromfile("out", np.float32), expected, atol=1e-6)


GOOD = "nntrainer model=m.safetensors"
BYTES = "fakesrc sizetype=fixed sizemax=50 filltype=zero"
FAILURES = {
    "found frames of 8x6, but 'image' takes 5x6": (
        f"videotestsrc ! video/x-raw,width=8,height=6 ! queue ! {GOOD}"
    ),
    "found a frame of 50 bytes": (
        f"{BYTES} ! video/x-raw,format=RGB,width=5,height=6,framerate=0/1 ! {GOOD}"
    ),
    "found a buffer of 50 bytes, but its caps need 90": (
        f"{BYTES} ! other/tensors,num_tensors=1,dimensions=5:6:3,types=uint8 ! {GOOD}"
    ),
    "found flexible tensors": f"{BYTES} ! other/tensors,format=flexible ! {GOOD}",
    "before any caps": f"{BYTES} ! {GOOD}",
    "does not take other/tensors": f"videotestsrc ! {GOOD} ! other/tensors,num_tensors=2",
    "there is no file gone.safetensors": "videotestsrc ! nntrainer model=gone.safetensors",
    "cut.safetensors: ": "videotestsrc ! nntrainer model=cut.safetensors",
    "budget": f"videotestsrc ! {GOOD} memory-budget=8",
}


@pytest.mark.parametrize("message", FAILURES)
def test_bad_input_fails_an_endless_pipeline_with_a_message(launch, message):
    Path("cut.safetensors").write_bytes(Path("m.safetensors").read_bytes()[:-40])
    errors = launch(f"{FAILURES[message]} ! fakesink", fails=True)
    assert message in re.search("^ERROR: .*", errors, re.MULTILINE)[0]


def test_without_its_packages_the_element_says_how_to_get_them(launch):
    errors = launch(f"videotestsrc ! {GOOD} ! fakesink", fails=True, NNTRAINER_SITE="")
    assert "nntrainer config --gstreamer" in errors


def test_ctrl_c_ends_a_pipeline_in_gstreamers_own_way(launch, environment):
    command = ["gst-launch-1.0", "-e", *f"videotestsrc ! {GOOD} ! {SHOWN}".split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        try:
            for _ in zip(range(200), process.stdout, strict=False):
                pass
            process.send_signal(signal.SIGINT)
            rest = process.communicate(timeout=30)[0]
        finally:
            process.kill()
    assert "Got EOS" in rest
    assert "Traceback" not in rest


def test_the_manual_runs_as_written(shell, environment, tmp_path):
    page = (ROOT / "docs" / "pipelines.md").read_text()
    blocks = re.findall(r"^```(sh|python)\n((?s:.*?))^```$", page, re.MULTILINE)
    printed = []
    for kind, code in blocks:
        command = ["bash", "-ec", code] if kind == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(command, cwd=tmp_path, env=shell, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        printed += re.findall(r"(?:dark|light), score .*", done.stdout)
    assert printed[:2] == printed[2:4] != []

"""Trains, saves and loads a model with the installed product alone. Every package must pass it."""

import tempfile
from pathlib import Path

import numpy as np

import nntrainer_core as nn

# The class is the half of the image that is brighter.
images = np.random.default_rng(0).random((256, 8, 8), dtype=np.float32)
classes = np.arange(256) % 2
images[classes == 0, :4] += 1
images[classes == 1, 4:] += 1

model = nn.Model(
    [
        nn.layer("conv2d", input_shape="1:8:8", filters=8, kernel_size=3, activation="relu"),
        nn.layer("pooling2d", pooling="max", pool_size=2, stride=2, flatten=True),
        nn.layer("fully_connected", unit=2, activation="softmax"),
    ],
    loss="cross",
    optimizer=nn.optimizer("adam", learning_rate=0.01),
    seed=1,
    threads=2,
)
before = model.evaluate(images, classes).loss
model.fit(images, classes, epochs=5)
assert model.evaluate(images, classes).loss < before / 10

with tempfile.TemporaryDirectory() as folder:
    model.save(Path(folder, "model.safetensors"))
    answers = nn.Model.load(Path(folder, "model.safetensors")).predict(images)
assert (answers.argmax(axis=-1) == classes).all()
print(nn.__file__)

"""Run by TensorFlow's interpreter: writes Keras's networks as .tflite files into a folder.

The weights are random. Each batch normalization gets the statistics of the pictures below, so
values keep their size through the depth, as they do in a trained network.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

SIDE = 96
APPLICATIONS = keras.applications
NETWORKS = {
    "mobilenet_v2": (APPLICATIONS.MobileNetV2, {}, ("float", "int8", "uint8", "half", "dynamic")),
    "mobilenet_v1": (APPLICATIONS.MobileNet, {"alpha": 0.25}, ("float",)),
    "mobilenet_v3": (APPLICATIONS.MobileNetV3Small, {}, ("float", "int8")),
    "efficientnet": (APPLICATIONS.EfficientNetB0, {}, ("float",)),
}


def pictures(count):
    """Smooth ones, from -1 to 1."""
    coarse = np.random.default_rng(0).uniform(-1, 1, (count, 6, 6, 3)).astype(np.float32)
    return tf.image.resize(coarse, (SIDE, SIDE)).numpy()


def network(build, keys, x):
    keras.utils.set_random_seed(0)
    model = build(input_shape=(SIDE, SIDE, 3), weights=None, classes=10, **keys)
    rng = np.random.default_rng(1)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            # Around a mean of 0, random layers of rectifiers magnify any rounding chaotically.
            layer.gamma.assign(rng.uniform(0.4, 0.8, layer.gamma.shape))
            layer.beta.assign(rng.uniform(0.3, 1.0, layer.beta.shape))
    model(x, training=True)
    return model


def converted(model, kind, x):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if kind != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "half":
        converter.target_spec.supported_types = [tf.float16]
    if kind in ("int8", "uint8"):
        converter.representative_dataset = lambda: ([each[None]] for each in x)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    if kind == "uint8":
        converter.inference_input_type = converter.inference_output_type = tf.uint8
    return converter.convert()


def main(folder):
    np.save(folder / "tflite_pictures.npy", unit := pictures(32))
    for name, (build, keys, kinds) in NETWORKS.items():
        missing = [kind for kind in kinds if not (folder / f"{name}_{kind}.tflite").exists()]
        # The later two rescale their own input, from 0 to 255.
        x = unit if name in ("mobilenet_v1", "mobilenet_v2") else (unit + 1) * 127.5
        model = network(build, keys, x) if missing else None
        for kind in missing:
            (folder / f"{name}_{kind}.tflite").write_bytes(converted(model, kind, x))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

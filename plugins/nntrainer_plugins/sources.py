"""What a model's file holds, as far as its suffix tells."""


def is_bare(source: object) -> bool:
    """Whether it is a file that says neither how to scale its inputs, nor what its head is."""
    return str(source).lower().endswith((".onnx", ".tflite"))

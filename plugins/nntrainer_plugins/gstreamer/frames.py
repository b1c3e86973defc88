"""A video frame as a sample, with the values that the `images` producer gives for that picture."""

import numpy as np

import nntrainer_core as nn

# The name of each format but the first spells a pixel's bytes, in which x is unused.
FORMATS = ("GRAY8", "RGB", "BGR", "RGBx", "BGRx", "xRGB", "xBGR", "RGBA", "BGRA", "ARGB", "ABGR")
# The weights of ITU-R 601 in 16 bits, as Pillow has them.
_LUMA = np.array([19595, 38470, 7471], np.uint32)


def picture_shape(model: nn.Model) -> tuple[int, int, int] | None:
    """Channels, height and width, or None for a flat input that does not remember its pictures."""
    port, *others = model.inputs
    if others:
        raise nn.Error(
            f"the model has {len(model.inputs)} inputs, but a video frame fills one. Send it "
            "other/tensors."
        )
    shape = port.shape
    if shape.sample[:2] == (1, 1):
        remembered = model.description.settings.data_notes
        notes = remembered.get("images") if remembered else None
        if not isinstance(notes, dict) or "shape" not in notes:
            return None
        shape = nn.Shape.parse(notes["shape"])
    if shape.channel not in (1, 3, 4) or shape.sample_size != port.shape.sample_size:
        raise nn.Error(
            f"'{port.name}' takes {port.shape}, but a frame is channels:height:width, with 1 "
            "channel (grey), 3 (RGB) or 4 (RGBA)"
        )
    return shape.sample


class Frames:
    """Frames of one format and size, which have been checked against the model."""

    batch = 1

    def __init__(self, model: nn.Model, format_name: str, width: int, height: int) -> None:
        if format_name not in FORMATS:
            raise nn.Error(f"found {format_name} frames. Put videoconvert in front.")
        self._order = "L" if format_name == "GRAY8" else format_name
        self._port = port = model.inputs[0]
        shape = picture_shape(model)
        self._shape = shape or (1 if format_name == "GRAY8" else 3, height, width)
        if self._shape[1:] != (height, width):
            raise nn.Error(
                f"found frames of {width}x{height}, but '{port.name}' takes "
                f"{self._shape[2]}x{self._shape[1]}. Put videoscale in front."
            )
        if (values := self._shape[0] * height * width) != port.shape.sample_size:
            raise nn.Error(
                f"found {format_name} frames of {width}x{height}, which have {values:,} values, "
                f"but '{port.name}' takes {port.shape.sample_size:,}"
            )

    def read(self, data: bytes, offset_bytes: int, stride_bytes: int) -> list[nn.Array]:
        """A batch of one. Rows are `stride_bytes` apart, and the last needs no padding."""
        channels, height, width = self._shape
        depth = len(self._order)
        needed = offset_bytes + stride_bytes * (height - 1) + width * depth
        if stride_bytes < width * depth or len(data) < needed:
            raise nn.Error(
                f"found a frame of {len(data):,} bytes with rows {stride_bytes:,} apart, which "
                f"cannot hold {width}x{height} pixels of {depth} byte(s)"
            )
        strides = (1, stride_bytes, depth)
        planes = np.ndarray((depth, height, width), np.uint8, data, offset_bytes, strides)
        pixels = _converted(dict(zip(self._order, planes, strict=True)), channels)
        return [(pixels.astype(np.float32) / 255).reshape(1, *self._port.shape.sample)]


def _converted(planes: dict[str, nn.Array], channels: int) -> nn.Array:
    if "L" in planes and channels == 1:
        return planes["L"]
    colours = np.stack([planes["L" if "L" in planes else name] for name in "RGB"])
    if channels == 4:
        return np.stack([*colours, planes.get("A", np.full_like(colours[0], 255))])
    if "A" in planes:  # the colour under a clear pixel is arbitrary, so the frame is laid on white
        colours = 255 - ((255 - colours.astype(np.uint16)) * planes["A"] + 127) // 255
    return colours if channels == 3 else (np.tensordot(_LUMA, colours, 1) + 0x8000) >> 16

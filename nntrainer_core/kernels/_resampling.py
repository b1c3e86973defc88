"""Moving the pixels of images: upsampling, flipping and shifting."""

from nntrainer_core.kernels._call import Array, Call, Shape, check_sizes


def _upsampling(
    call: Call, small: Shape, factors: tuple[int, int], bilinear: bool
) -> tuple[Shape, dict[str, int]]:
    """The shape of the large images, and the kernel's sizes."""
    batch, height, width, channels = small
    down, across = check_sizes(call.function, factors, 2)
    if min(down, across) < 1:
        raise call.error(f"the factors are {factors}, but must be at least 1")
    sizes = {"batch": batch, "height": height, "width": width, "channels": channels}
    sizes |= {"down": down, "across": across, "bilinear": bool(bilinear)}
    return (batch, height * down, width * across, channels), sizes


def upsample_forward(
    x: Array, out: Array, factors: tuple[int, int], bilinear: bool, *, threads: int = 1
) -> None:
    """Enlarge (B, H, W, C) images. Bilinear, output o samples at (o + 0.5) / factor - 0.5."""
    call = Call("upsample_forward", threads)
    large, sizes = _upsampling(call, call.shape("x", x, 4), factors, bilinear)
    call.run(call.function, x=call.reads("x", x), out=call.writes("out", out, large), **sizes)


def upsample_derivative(
    dy: Array, dx: Array, factors: tuple[int, int], bilinear: bool, *, threads: int = 1
) -> None:
    """The derivative by the small images."""
    call = Call("upsample_derivative", threads)
    large, sizes = _upsampling(call, call.shape("dx", dx, 4), factors, bilinear)
    call.run(call.function, x=call.reads("dy", dy, large), out=call.writes("dx", dx), **sizes)


def _augment(call: Call, x: Array, name: str, pairs: Array, out: Array, **flags: bool) -> None:
    batch, channels, height, width = shape = call.shape("x", x, 4)
    call.run(
        call.function,
        x=call.reads("x", x),
        pairs=call.reads(name, pairs, (batch, 2)),
        out=call.writes("out", out, shape),
        batch=batch,
        channels=channels,
        height=height,
        width=width,
        **flags,
    )


def flip_images(
    x: Array, draws: Array, out: Array, vertical: bool, horizontal: bool, *, threads: int = 1
) -> None:
    """Flip image b of (B, C, H, W) in each allowed direction i for which draws[b, i] >= 0.5."""
    call = Call("flip_images", threads)
    _augment(call, x, "draws", draws, out, vertical=bool(vertical), horizontal=bool(horizontal))


def translate_images(x: Array, shifts: Array, out: Array, *, threads: int = 1) -> None:
    """out[b, c, y, x] = x[b, c, y + shifts[b, 0] H, x + shifts[b, 1] W], for (B, C, H, W).

    Values between cells are bilinear, and those outside are mirrored with the edge repeated.
    """
    _augment(Call("translate_images", threads), x, "shifts", shifts, out)

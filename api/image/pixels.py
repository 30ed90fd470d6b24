"""Reading, resizing and cropping images on the host. An image has the axes height, width and channel.

Sizes are (width, height). ``interp`` is 0 (nearest), 1 (linear), 2 (cubic), 3 (area) or 4 (Lanczos); 9 takes area to
shrink and cubic to enlarge, and 10 takes one at random.
"""

import io
import math
from pathlib import Path
from typing import Any

import numpy as np

from gradloom import nd
from gradloom.engine.errors import BadType, BadValue, MXNetError
from gradloom.ops import NDArray
from gradloom.ops.core.wrapper import Wrapper, rewrapper, takes_wrappers
from gradloom.ops.random import keys as random_keys
from gradloom.util import in_present_style

Pixels = np.ndarray[Any, Any]
Size = tuple[int, int]
Box = tuple[int, int, int, int]


def pillow() -> Any:
    """Pillow's ``Image`` module."""
    try:
        from PIL import Image
    except ImportError as error:
        raise MXNetError("image files need Pillow: pip install 'gradloom[images]'") from error
    return Image


def generator() -> np.random.Generator:
    """A NumPy generator that follows ``random.seed``."""
    return np.random.default_rng(random_keys.random_key() % 2**64)


def as_dtype(values: Pixels, dtype: Any) -> Pixels:
    """Values in a dtype, rounded and held to its range if it is an integer one."""
    if values.dtype == dtype or np.dtype(dtype).kind == "f":
        return values.astype(dtype, copy=False)
    return np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def like(values: Pixels, source: NDArray) -> NDArray:
    """Values as an array with another's dtype and device."""
    made = nd.array(as_dtype(values, source.dtype), source.context, source.dtype)
    return rewrapper(source)(made)


def swap_red_and_blue(pixels: Pixels) -> Pixels:
    """Converts between RGB and BGR, with or without alpha."""
    return pixels if pixels.shape[2] < 3 else pixels[..., [2, 1, 0, *range(3, pixels.shape[2])]]


def decode(data: bytes, flag: int, upright: bool = False) -> Pixels:
    """A file's pixels in RGB (1), grey (0), or with the channels that it has (-1). ``upright`` heeds EXIF."""
    pictures = pillow()
    from PIL import ImageOps

    try:
        picture = pictures.open(io.BytesIO(data), formats=["JPEG", "PNG", "BMP", "PPM", "WEBP"])
        picture = ImageOps.exif_transpose(picture) if upright else picture
        if picture.mode.startswith("I"):  # 16 bits, which a conversion would clip
            picture = pictures.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        stored = picture.mode if picture.mode in ("L", "RGBA") else "RGB"
        return np.atleast_3d(np.array(picture.convert(stored if flag < 0 else "RGB" if flag else "L")))
    except OSError as error:
        raise BadValue(f"the data is not a whole JPEG, PNG, BMP, PPM or WebP image ({error})", "imdecode") from None


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """A uint8 image from the bytes of a file, in colour or with ``flag=0`` in grey. EXIF does not turn it."""
    pixels = decode(
        np.asarray(buf, np.uint8).tobytes() if isinstance(buf, NDArray | Wrapper) else bytes(memoryview(buf)), flag
    )
    result = nd.array(pixels if to_rgb else swap_red_and_blue(pixels), dtype=np.uint8)
    return in_present_style(result) if out is None else result.copyto(out)


def imread(filename: str | Path, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """``imdecode`` of a file."""
    try:
        return imdecode(Path(filename).read_bytes(), flag, to_rgb, out)
    except BadValue as error:
        raise BadValue(f"{filename}: {error.args[0]}", "imread") from None


def size_of(src: NDArray) -> Size:
    """The width and height of an image, or of each in a batch."""
    if not isinstance(src, NDArray | Wrapper):
        raise BadType(f"an image must be an NDArray, not {type(src).__name__}")
    if src.ndim not in (3, 4) or not src.size:
        raise BadValue(f"an image has the axes (height, width, channel), not the shape {src.shape}")
    return src.shape[-2], src.shape[-3]


def _taps(old: int, new: int, interp: int, only_shrinks: bool) -> tuple[Pixels, Pixels]:
    """For each new pixel of an axis, the old ones that it is made of and their weights."""
    scale, steps = old / new, np.arange(new)[:, None]
    # Rounded as in OpenCV, and so in MXNet: at some sizes it is one pixel before the exact quotient.
    nearest = np.floor(steps * (1 / (new / old))).astype(int)
    if interp == 0:
        sources, weights = nearest, np.ones((new, 1))
    elif interp == 3 and not only_shrinks:  # OpenCV then blends two pixels, along both axes
        beyond = (steps + 1 - (nearest + 1) * (new / old)).astype(np.float32).clip(0) % 1
        sources, weights = nearest + np.arange(2), np.hstack([1 - beyond, beyond])
    elif interp == 3:
        sources = steps * old // new + np.arange(math.ceil(scale) + 1)
        weights = (np.minimum(sources + 1, (steps + 1) * scale) - np.maximum(sources, steps * scale)).clip(0)
    else:
        centres = (steps + 0.5) * scale - 0.5
        sources = np.floor(centres).astype(int) + np.arange(1 - interp, interp + 1)  # the code is also the radius
        x = abs(sources - centres)
        cubic = np.where(x <= 1, (1.25 * x - 2.25) * x * x + 1, -0.75 * (x - 1) * (x - 2) ** 2)
        weights = {1: 1 - x, 2: cubic, 4: np.sinc(x) * np.sinc(x / 4)}[interp]
    return sources.clip(0, old - 1), weights / weights.sum(1, keepdims=True)


def interpolation_for(interp: int, old: Size, new: Size, rng: np.random.Generator | None = None) -> int:
    """The method from 0 to 4 that ``interp`` stands for, between two sizes."""
    if interp == 9:
        return 2 if new[0] > old[0] and new[1] > old[1] else 3 if new[0] < old[0] and new[1] < old[1] else 1
    if interp not in (*range(5), 10):
        raise BadValue(f"interp must be from 0 to 4, 9 or 10, not {interp!r}", "imresize")
    return int((rng or generator()).integers(5)) if interp == 10 else interp


def resized(values: Pixels, w: int, h: int, interp: int, rng: np.random.Generator | None = None) -> Pixels:
    """``imresize`` of NumPy's array, as floats."""
    height, width = values.shape[-3:-1]
    interp = interpolation_for(interp, (width, height), (w, h), rng)
    if min(w, h) < 1:
        raise BadValue(f"cannot resize to {w} by {h}", "imresize")
    for axis, size in ((-3, h), (-2, w)):
        sources, weights = _taps(values.shape[axis], size, interp, w <= width and h <= height)
        weights = weights.astype(np.result_type(values, np.float32)).reshape(*weights.shape, *[1] * (-1 - axis))
        values = sum(values.take(sources[:, tap], axis) * weights[:, tap] for tap in range(sources.shape[1]))  # type: ignore[assignment]
    return values


def imresize(src: NDArray, w: int, h: int, interp: int = 1) -> NDArray:
    """An image, or a batch of them, at another size."""
    size_of(src)
    return like(resized(src.asnumpy(), w, h, interp), src)


@takes_wrappers
def resize_short(src: NDArray, size: int, interp: int = 2) -> NDArray:
    """An image scaled so that its shorter side has a size."""
    width, height = size_of(src)
    return imresize(src, size * width // min(width, height), size * height // min(width, height), interp)


def scale_down(src_size: Size, size: Size) -> Size:
    """A size, shrunk in proportion if it does not fit in ``src_size``."""
    (width, height), (w, h) = src_size, size
    if w <= width and h <= height:
        return w, h
    return (width, max(h * width // w, 1)) if w * height > h * width else (max(w * height // h, 1), height)


@takes_wrappers
def fixed_crop(src: NDArray, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = 2) -> NDArray:
    """A box of an image, resized if ``size`` is given."""
    width, height = size_of(src)
    if not (0 <= x0 < x0 + w <= width and 0 <= y0 < y0 + h <= height):
        raise MXNetError(f"a box of {w} by {h} at ({x0}, {y0}) is not within {width} by {height}", "fixed_crop")
    box = src.slice_axis(-3, y0, y0 + h).slice_axis(-2, x0, x0 + w)
    return box if size is None or tuple(size) == (w, h) else imresize(box, *size, interp)


@takes_wrappers
def center_crop(src: NDArray, size: Size, interp: int = 2) -> tuple[NDArray, Box]:
    """The middle of an image, and its box (x, y, width, height). An image that is too small is enlarged."""
    (width, height), (w, h) = size_of(src), scale_down(size_of(src), size)
    box = (width - w) // 2, (height - h) // 2, w, h
    return fixed_crop(src, *box, size, interp), box


def _crop_anywhere(src: NDArray, w: int, h: int, size: Size, interp: int) -> tuple[NDArray, Box]:
    x0, y0 = generator().integers(np.subtract(size_of(src), (w, h)) + 1).tolist()
    return fixed_crop(src, x0, y0, w, h, size, interp), (x0, y0, w, h)


@takes_wrappers
def random_crop(src: NDArray, size: Size, interp: int = 2) -> tuple[NDArray, Box]:
    """``center_crop`` at a random place."""
    return _crop_anywhere(src, *scale_down(size_of(src), size), size, interp)


@takes_wrappers
def random_size_crop(src: NDArray, size: Size, area: Any, ratio: Any, interp: int = 2) -> tuple[NDArray, Box]:
    """A random box resized to ``size``, and that box. Its share of the area and its aspect ratio lie in two ranges."""
    found = random_box_size(size_of(src), area, ratio, generator())
    return center_crop(src, size, interp) if found is None else _crop_anywhere(src, *found, size, interp)


def random_box_size(whole: Size, area: Any, ratio: Any, rng: np.random.Generator) -> Size | None:
    """A size within another, whose share of its area and aspect ratio lie in two ranges, if one is found."""
    for _ in range(10):
        pixels = math.prod(whole) * rng.uniform(*(area if np.ndim(area) else (area, 1)))
        aspect = math.exp(rng.uniform(*np.log(ratio)))
        w, h = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))
        if 0 < w <= whole[0] and 0 < h <= whole[1]:
            return w, h
    return None


_BORDERS = ("constant", "edge", "symmetric", "wrap", "reflect")  # by OpenCV's numbers


def copyMakeBorder(
    src: NDArray, top: int, bot: int, left: int, right: int, type: int = 0, value: float = 0, values: Any = ()
) -> NDArray:
    """An image with a border. ``type`` 0 fills it with ``value``, or ``values`` for the channels.

    1 repeats the edge, 2 mirrors the image, 3 wraps it round, and 4 mirrors it without repeating the edge.
    """
    (width, height), pixels = size_of(src), src.asnumpy()
    if type not in range(len(_BORDERS)) or min(top, bot, left, right) < 0 or src.ndim != 3:
        raise BadValue("it takes one image, margins of 0 or more, and a type from 0 to 4", "copyMakeBorder")
    framed = np.pad(pixels, [(top, bot), (left, right), (0, 0)], _BORDERS[type])  # type: ignore[call-overload]
    if type == 0:
        framed[...] = as_dtype(np.asarray(values if np.size(values) else value, float), src.dtype)
        framed[top : top + height, left : left + width] = pixels
    return like(framed, src)


def color_normalize(src: NDArray, mean: Any, std: Any = None) -> NDArray:
    """``(src - mean) / std``, where either may be ``None``."""
    centred = src if mean is None else src - mean
    return centred if std is None else centred / std


@takes_wrappers
def imrotate(src: NDArray, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> NDArray:
    """A float image with the channels first, turned anticlockwise; or a batch, with one angle or one for each.

    ``zoom_in`` leaves no empty corner, and ``zoom_out`` cuts nothing off.
    """
    if src.spec.dtype.kind != "f":
        raise BadType(f"the image must be of floats, not {src.spec.dtype}", "imrotate")
    if (zoom_in and zoom_out) or src.ndim not in (3, 4):
        raise BadValue(f"needs 3 or 4 axes, given {src.shape}, and at most one of zoom_in and zoom_out", "imrotate")
    if src.ndim == 3 and np.ndim(rotation_degrees):
        raise BadType("one image takes one angle", "imrotate")
    batch, (height, width) = src if src.ndim == 4 else src.expand_dims(0), src.shape[-2:]
    angles = np.radians(np.broadcast_to(np.asarray(rotation_degrees, float), len(batch)))[:, None, None]
    cos, sin, half_height, half_width = np.cos(angles), np.sin(angles), (height - 1) / 2, (width - 1) / 2
    y, x = np.arange(height)[:, None] - half_height, np.arange(width) - half_width
    grid = np.stack([(x * cos - y * sin) / (half_width or 1), (x * sin + y * cos) / (half_height or 1)], 1)
    growth = np.maximum(abs(cos) + abs(sin) * height / width, abs(cos) + abs(sin) * width / height)[:, None]
    grid *= growth if zoom_out else 1 / growth if zoom_in else 1
    return nd.BilinearSampler(batch, like(grid, src)).reshape(src.shape)


def random_rotate(src: NDArray, angle_limits: Any, zoom_in: bool = False, zoom_out: bool = False) -> NDArray:
    """``imrotate`` of each image by its own angle between two limits."""
    return imrotate(src, generator().uniform(angle_limits[0], angle_limits[1], src.shape[:-3]), zoom_in, zoom_out)

"""Reading images at coordinates that are themselves differentiable."""

from typing import Any

from gradloom.engine.launch import compute_type

from .core import Array, Call, Draw, composite, ops
from .core.spec import one_of
from .creation import positions
from .movement import Window, broadcast, divided, embedded, permuted, reshaped
from .products import product
from .selection import checked_indices, gathered
from .sliding import check_images, per_axis


def _between_pixels(coordinate: Array, size: int) -> tuple[Any, Any]:
    """The pixel at or before each coordinate in an image with a border, and the distance from it."""
    place = ops.clip((coordinate + 1) * ((size - 1) / 2), -1, size)
    before = ops.floor(place)
    return checked_indices(ops._keep(before + 1, place == place), size + 2, "clip"), place - before


def _sample_sampler(draw: Draw) -> Call:
    batch = draw.size(2)
    data = draw.array((batch, draw.size(3), draw.integer(1, 4), draw.integer(1, 4)))
    return Call(data, draw.array((batch, 2, draw.size(2), draw.size(3)), -1.5, 1.5, special=(-1e4, 1e4)))


@composite(sample=_sample_sampler)
def BilinearSampler(data: Array, grid: Array, cudnn_off: bool | None = None) -> Array:
    """Images interpolated at the points of a grid of shape ``(batch, 2, height, width)``, which holds x and then y.

    -1 and 1 are the centres of the first and last pixels. All that is outside an image is zero.
    """
    check_images(data)
    (batch, channels, height, width), dtype = data.shape, data.spec.dtype
    if grid.ndim != 4 or grid.shape[:2] != (batch, 2):
        raise ValueError(f"grid must have shape ({batch}, 2, height, width), not {grid.shape}")
    if grid.spec.dtype != dtype or dtype.kind != "f":
        raise TypeError(f"data and grid must have one float dtype, not {dtype} and {grid.spec.dtype}")
    data, grid = (ops.cast(x, compute_type(dtype)) for x in (data, grid))
    bordered, points = (batch, height + 3, width + 3, channels), grid.shape[2] * grid.shape[3]
    inside = Window.whole(bordered).sliced(1, slice(1, -2)).sliced(2, slice(1, -2)).permuted((0, 3, 1, 2))
    pixels = reshaped(embedded(data, inside, bordered), (batch, bordered[1] * bordered[2], channels))
    xs, ys = (reshaped(x, (batch, points, 1)) for x in divided(grid, 1, (1, 1)))
    (column, right), (row, down) = _between_pixels(xs, width), _between_pixels(ys, height)
    corner = row * bordered[2] + column
    upper, lower = (
        gathered(pixels, corner + line) * (1 - right) + gathered(pixels, corner + (line + 1)) * right
        for line in (0, bordered[2])
    )
    result = permuted(upper * (1 - down) + lower * down, (0, 2, 1))
    return ops.cast(reshaped(result, (batch, channels, *grid.shape[2:])), dtype)


def _normalised(place: Any, size: int) -> Any:
    return place * (2 / max(size - 1, 1)) - 1


def _sample_grid(draw: Draw) -> Call:
    size = draw.integer(1, 4), draw.integer(1, 4)
    if draw.flag():
        return Call(draw.array((draw.size(), 2, *size)), "warp")
    return Call(draw.array((draw.size(), 6)), "affine", size)


@composite(sample=_sample_grid)
def GridGenerator(data: Array, transform_type: str, target_shape: Any = (0, 0)) -> Array:
    """A grid for ``BilinearSampler``.

    "affine" applies a 2x3 matrix, given as 6 numbers for each image, to the points ``(x, y, 1)`` of a regular grid of
    ``target_shape``. "warp" moves each pixel by an optical flow of shape ``(batch, 2, height, width)``, in pixels.
    """
    is_warp = one_of(transform_type, "transform_type", "affine", "warp") == "warp"
    if (data.ndim, data.shape[1:2]) != ((4, (2,)) if is_warp else (2, (6,))):
        raise ValueError(f"data must have shape (batch, {'2, height, width' if is_warp else 6}), not {data.shape}")
    if data.spec.dtype.kind != "f":
        raise TypeError(f"data must have a float dtype, not {data.spec.dtype}")
    height, width = data.shape[2:] if is_warp else per_axis(target_shape, "target_shape", 2, 1)
    wide = ops.cast(data, compute_type(data.spec.dtype))
    x, y = (positions(shape, data.spec.context, wide.spec.dtype) for shape in ((1, width), (height, 1)))
    if is_warp:
        right, down = divided(wide, 1, (1, 1))
        grid = ops.concat(_normalised(x + right, width), _normalised(y + down, height))
    else:
        rows = _normalised(x, width), _normalised(y, height), ops.ones_like(x)
        points = reshaped(ops.stack(*(broadcast(row, (height, width)) for row in rows)), (3, height * width))
        grid = reshaped(product(reshaped(wide, (2 * data.shape[0], 3)), points), (data.shape[0], 2, height, width))
    return ops.cast(grid, data.spec.dtype)


def _sample_transformer(draw: Draw) -> Call:
    data = _sample_sampler(draw).args[0]
    return Call(
        data, draw.array((len(data), 6), -0.9, 0.9), (draw.integer(1, 3), draw.integer(1, 3)), "affine", "bilinear"
    )


@composite(sample=_sample_transformer, parameters=lambda data: {"loc": (data[0], 6)})
def SpatialTransformer(
    data: Array,
    loc: Array,
    target_shape: Any = (0, 0),
    transform_type: str = "affine",
    sampler_type: str = "bilinear",
    cudnn_off: bool | None = None,
) -> Array:
    """``BilinearSampler`` on the grid that ``GridGenerator`` makes from the affine maps in ``loc``."""
    one_of(sampler_type, "sampler_type", "bilinear")
    return BilinearSampler(data, GridGenerator(loc, one_of(transform_type, "transform_type", "affine"), target_shape))

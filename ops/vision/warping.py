"""Reading images at coordinates that are themselves differentiable."""

from collections.abc import Iterator
from typing import Any

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.cuda.teams import divided_by, parts_for
from gradloom.engine.launch import Launch, Shape, Slot, Update, Write, compute_type
from gradloom.engine.scalar import accumulate, floor, real
from gradloom.ops.codegen.loops import fill_launch
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, Spec, ops
from gradloom.ops.core.batching import over_rows
from gradloom.ops.core.dtypes import INT64
from gradloom.ops.core.spec import one_of
from gradloom.ops.families import composite, kernel
from gradloom.ops.indexing.cuda_scatter import add_launches
from gradloom.ops.indexing.long_sums import summed_into
from gradloom.ops.linalg.products import product
from gradloom.ops.nn.conv.sliding import check_images, per_axis
from gradloom.ops.shape.creation import positions
from gradloom.ops.shape.movement import broadcast, divided, permuted, reshaped


def _between(coordinate: float, size: int, is_slope: int) -> tuple[int, int, float, float]:
    """The pixels on either side of a coordinate, and their weights or those weights' derivatives."""
    scale = 0.5 * real(size - 1)
    place = (coordinate + 1.0) * scale
    if not -1 <= place < size:
        weight = 0.0 if place == place else place
        return 0, 0, weight, weight
    before = floor(place)
    near, far = (-scale, scale) if is_slope else (1.0 - (place - before), place - before)
    i = int(before)
    return max(i, 0), min(i + 1, size - 1), near if i >= 0 else 0.0, far if i + 1 < size else 0.0


def _corners(image: Any, x: float, y: float, slopes: Shape) -> tuple[Any, Any]:
    """The channels of the four pixels round a point, and their weights."""
    left, right, near, far = _between(x, image.shape[1], slopes[0])
    top, bottom, upper, lower = _between(y, image.shape[0], slopes[1])
    pixels = image[top, left], image[top, right], image[bottom, left], image[bottom, right]
    return pixels, (upper * near, upper * far, lower * near, lower * far)


def _weighted(weight: float, value: float) -> float:
    """An infinity with no weight has no effect."""
    return weight * (value if weight != 0 else 0.0)


def _read_points(start: int, stop: int, images: Any, grid: Any, out: Any, block: int, slopes: Shape) -> None:
    _, points, channels = out.shape
    blocks = channels // block
    for item in range(start, stop):
        first, n, point = item % blocks * block, item // blocks // points, item // blocks % points
        (a, b, c, d), (p, q, r, s) = _corners(images[n], grid[n, 0, point], grid[n, 1, point], slopes)
        for i in range(first, first + block):
            out[n, point, i] = _weighted(p, a[i]) + _weighted(q, b[i]) + _weighted(r, c[i]) + _weighted(s, d[i])


def _spread_points(start: int, stop: int, heads: Any, grid: Any, out: Any, slopes: Shape) -> None:
    """An item is an image, so no two add to the same element and the order is fixed."""
    _, points, channels = heads.shape
    for n in range(start, stop):
        for point in range(points):
            pixels, weights = _corners(out[n], grid[n, 0, point], grid[n, 1, point], slopes)
            for corner in range(4):
                pixel, weight = pixels[corner], weights[corner]
                for i in range(channels if weight != 0 else 0):
                    pixel[i] += weight * heads[n, point, i]


def _lower_interpolate(images: Slot, grid: Slot, out: Slot, *, slopes: Shape) -> Launch:
    block = 1 if out.on_gpu else out.shape[2]
    return Launch(_read_points, images, grid, Write(out), block, slopes, over=out.size // block, cost=15 + block / 4)


def _lower_splat(heads: Slot, grid: Slot, out: Slot, *, slopes: Shape, shape: Shape) -> Iterator[Launch]:
    batch, points, channels = heads.shape

    def lower(totals: Slot) -> Iterator[Launch]:
        yield fill_launch(totals)
        yield Launch(_spread_points, heads, grid, Update(totals), slopes, over=batch, cost=points * (20 + channels / 2))

    return summed_into(out, points, lower)


def _list_corners(
    start: int, stop: int, grid: Span, pixels: Span, weights: Span, sources: Span, sizes: Shape, slopes: Shape
) -> None:
    """A corner that has no weight gets no pixel."""
    n, term = divided_by(start, pixels.shape[1])
    point, is_low, is_right = term >> 2, term & 2, term & 1
    left, right, near, far = _between(grid[n, 0, point], sizes[1], slopes[0])
    top, bottom, upper, lower = _between(grid[n, 1, point], sizes[0], slopes[1])
    weights[n, term] = weight = (lower if is_low else upper) * (far if is_right else near)
    pixels[n, term] = (bottom if is_low else top) * sizes[1] + (right if is_right else left) if weight != 0 else -1
    if n == 0:
        sources[term] = point


def _splat_on_gpu(heads: Slot, grid: Slot, out: Slot, *, slopes: Shape, shape: Shape) -> Iterator[Launch]:
    (batch, height, width, channels), terms = shape, 4 * heads.shape[1]
    pixels, weights = out.temporary(batch, terms, dtype=INT64), out.temporary(batch, terms)
    sources = pixels.temporary(terms)
    written = map(Write, (pixels, weights, sources))
    yield Launch(_list_corners, grid, *written, (height, width), slopes, over=pixels.size, cost=1)
    yield fill_launch(out)
    yield from add_launches(heads, pixels, out.reshape(batch, height * width, channels), weights, sources)


def _grid_gradient(values: Array, images: Array, grid: Array, slopes: Shape) -> Any:
    """Of the sum of the values times the interpolated images, which is linear along each axis."""

    def along(axis: int) -> Any:
        if slopes[axis]:
            return ops._full(0, spec=values.spec.like(values.shape[:2]))
        steeper = tuple(1 if i == axis else slope for i, slope in enumerate(slopes))
        return ops.sum(values * _interpolate(images, grid, slopes=steeper), 2)

    return ops.stack(along(0), along(1), axis=1)


def _slopes_at_points(start: int, stop: int, heads: Span, images: Span, grid: Span, out: Span) -> None:
    _, points, channels = heads.shape
    for item in range(start, stop):
        n, point = item // points, item % points
        (a, b, c, d), (p, q, r, s) = _corners(images[n], grid[n, 0, point], grid[n, 1, point], (1, 0))
        _, (t, u, v, w) = _corners(images[n], grid[n, 0, point], grid[n, 1, point], (0, 1))
        across = down = 0.0
        for i in range(channels):
            slope = _weighted(p, a[i]) + _weighted(q, b[i]) + _weighted(r, c[i]) + _weighted(s, d[i])
            across = accumulate(across, heads[n, point, i] * slope)
            slope = _weighted(t, a[i]) + _weighted(u, b[i]) + _weighted(v, c[i]) + _weighted(w, d[i])
            down = accumulate(down, heads[n, point, i] * slope)
        out[n, 0, point], out[n, 1, point] = across, down


def _lower_grid_backward(heads: Slot, images: Slot, grid: Slot, out: Slot) -> Launch:
    return Launch(_slopes_at_points, heads, images, grid, Write(out), over=grid.size // 2, cost=20 + heads.shape[2] / 2)


@kernel(_lower_grid_backward, grad=NO_GRADIENT, batch=over_rows())
def _grid_backward(heads: Spec, images: Spec, grid: Spec) -> Spec:
    """``_grid_gradient`` of the values themselves, in one pass."""
    return grid


def _fused_grid_gradient(g: Array, images: Array, grid: Array, slopes: Shape) -> Array:
    is_shared_out = g.context.is_gpu and parts_for(grid.size // 2, g.shape[2]) > 1  # few points of many channels
    return _grid_gradient(g, images, grid, slopes) if any(slopes) or is_shared_out else _grid_backward(g, images, grid)


def _images_gradient(g: Array, grid: Array, images_spec: Spec, slopes: Shape) -> Array:
    return _splat(g, grid, slopes=slopes, shape=images_spec.shape)


@kernel(
    _lower_interpolate,
    grad=(_images_gradient, lambda g, images, grid, slopes: _grid_gradient(g, images, grid, slopes)),
    fused_grad=(_images_gradient, _fused_grid_gradient),
)
def _interpolate(images: Spec, grid: Spec, *, slopes: Shape) -> Spec:
    """Images with their channels last at some points. ``slopes`` asks for the derivative along x, and along y."""
    return images.like((images.shape[0], grid.shape[2], images.shape[3]))


@kernel(
    _lower_splat,
    cuda=_splat_on_gpu,
    grad=(
        lambda g, grid, slopes: _interpolate(g, grid, slopes=slopes),
        lambda g, heads, grid, slopes: _grid_gradient(heads, g, grid, slopes),
    ),
)
def _splat(heads: Spec, grid: Spec, *, slopes: Shape, shape: Shape) -> Spec:
    return heads.like(shape)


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
    batch, channels = data.shape[:2]
    if 0 in data.shape[2:]:
        raise ValueError(f"the images must have pixels, but their shape is {data.shape}")
    if grid.ndim != 4 or grid.shape[:2] != (batch, 2):
        raise ValueError(f"grid must have shape ({batch}, 2, height, width), not {grid.shape}")
    points = reshaped(grid, (batch, 2, grid.shape[2] * grid.shape[3]))
    values = _interpolate(permuted(data, (0, 2, 3, 1)), points, slopes=(0, 0))
    return reshaped(permuted(values, (0, 2, 1)), (batch, channels, *grid.shape[2:]))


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

"""How a reduction uses the vector unit, the registers and the cache."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from circuitc.backends.cpu.frame import Frame
from circuitc.backends.cpu.products import is_made_of_floats, part_products
from circuitc.backends.kernels.facts import UNIFORM, VARYING, ZERO, Facts
from circuitc.backends.kernels.steps import Operand, Reduce, View
from circuitc.backends.rings.builder import WORD_BYTES

_LARGEST_TILE = 8
_PRODUCTS_IN_FLIGHT = 8  # two units, and four cycles for each multiply-add
_FEWEST_BLOCKED_TERMS = 128  # between a tile's loads and stores
_TILE_PRODUCTS = 160  # machine multiplications in a tile's body: more only lengthens the compile
_BLOCK_SHARE = 3 / 8  # what one block of the inner operand may take of the second-level cache
_NEAR_BLOCK_BYTES = 32 * 1024  # and of the first-level one, where each whole tensor is within
_SMALL_TENSOR_BYTES = 512 * 1024  # this, and so is cheap to sweep again for each block


@dataclass
class Tiling:
    total: Facts  # of an accumulator
    own_form: bool  # whether that is the ring's own form for a sum of products
    order: list[int]  # the result's axes, outermost first
    tiles: dict[int, int]  # how many accumulators lie along an axis
    vector_axis: int | None
    width: int
    term_block: int | None  # the first summed axis is cut into runs of this length, whose sums are added up
    block: int | None  # the innermost result axis is cut into runs of this length, each swept in turn
    apart: set[int]  # the parts of a total that get each term's products as one sum
    reloads: bool  # whether the registers are too few for one total and one operand


def choose_tiling(kernel: Reduce, frame: Frame) -> Tiling:
    vector_axis = _vector_axis(kernel, frame)
    width = 1 if vector_axis is None else frame.width_along(vector_axis)
    # For each operand, a result axis along which it alone moves: stepping there reuses the other one.
    private = [_private_axis(kernel, position, vector_axis) for position in range(len(kernel.operands))]
    # The ring's own form of a total saves multiplications, which is lost if it crowds the registers.
    free = frame.target.host.registers - min(map(_live_parts, kernel.operands))
    # For floats it costs additions, which only AMD's processors do on units of their own.
    saves = not is_made_of_floats(frame.target.ring) or frame.target.host.cpu.startswith("znver")
    total = kernel.total if saves and _live(kernel.total) < free else kernel.result.facts
    own_form = kernel.op == "contract" and total == kernel.total
    if kernel.shared:
        total = tuple(ZERO if fact == UNIFORM else fact for fact in total)
    tiles = _register_tiles(kernel, frame, _live(total), private, vector_axis, width)
    if vector_axis is not None and vector_axis < kernel.kept and not tiles and kernel.op != "max":
        tiles = {vector_axis: _vectors_together(kernel, vector_axis, width, _live(total))}
    # The larger operand goes outside, and so is read once.
    inner = sorted(
        (axis for axis in private if axis is not None),
        key=lambda axis: -_entries(kernel, kernel.operands[private.index(axis)]),
    )
    if inner and _terms(kernel) <= kernel.extents[inner[-1]].size:
        inner.sort()  # the result is larger than either operand, so it is the one to walk in order
    if inner[1:] and vector_axis in inner and _keeps_panel_near(kernel, frame, private, vector_axis, tiles):
        inner.sort(key=lambda axis: axis != vector_axis)
    order = [axis for axis in range(kernel.kept) if axis not in inner] + inner
    block = None
    if len(inner) == 2 and vector_axis != inner[1]:
        block = _cache_block(
            kernel, frame, inner[1], kernel.operands[private.index(inner[1])], tiles[inner[1]]
        )
    term_block = _term_block(kernel, frame) if inner[1:] and vector_axis in inner else None
    area = math.prod(tiles.values())
    is_product = kernel.op == "contract" and is_made_of_floats(frame.target.ring)
    reloads = is_product and _live(total) > free
    return Tiling(
        total,
        own_form,
        order,
        tiles,
        vector_axis,
        width,
        term_block,
        block=None if term_block else block,
        apart=_long_chains(kernel, frame, total, area) if is_product and not reloads else set(),
        reloads=reloads,
    )


def _long_chains(kernel: Reduce, frame: Frame, total: Facts, area: int) -> set[int]:
    """The parts of a total that take so many products from each term that the others would wait for them."""
    ring = frame.target.ring
    facts = [operand.facts for operand in kernel.operands if isinstance(operand, View)]
    if len(facts) < 2 or len(total) > ring.parts:
        return set()
    chains = np.count_nonzero(part_products(ring, *facts), axis=(0, 1))
    longest = max(area * chains.sum() / _PRODUCTS_IN_FLIGHT, 2)
    return set(np.flatnonzero(chains > longest).tolist())


def _block_bytes(frame: Frame) -> int:
    return int(_BLOCK_SHARE * frame.target.host.cache_bytes)


def _stride(operand: Operand, axis: int) -> int:
    return operand.strides[axis] if isinstance(operand, View) else 0


def _live(facts: Facts) -> int:
    return sum(fact != ZERO for fact in facts)


def _live_parts(operand: Operand) -> int:
    return _live(operand.facts) if isinstance(operand, View) else 1


def _parts_read(kernel: Reduce) -> list[int]:
    """Of each operand. Once the shared parts are summed, a uniform part counts only beside a varying one."""
    facts = [operand.facts if isinstance(operand, View) else (UNIFORM,) for operand in kernel.operands]
    return [
        own.count(VARYING) if kernel.shared and VARYING not in other else _live(own)
        for own, other in zip(facts, reversed(facts))
    ]


def _terms(kernel: Reduce) -> int:
    return math.prod(extent.size for extent in kernel.extents[kernel.kept :])


def _entries(kernel: Reduce, operand: Operand) -> int:
    strides = operand.strides if isinstance(operand, View) else ()
    return math.prod(extent.size for extent, stride in zip(kernel.extents, strides) if stride)


def _vector_axis(kernel: Reduce, frame: Frame) -> int | None:
    """The axis that gives the fewest instructions for each term, if any beats scalar code."""

    def cost(axis: int) -> float:
        width, size = frame.width_along(axis), kernel.extents[axis].size
        vectors = math.ceil(size / width) / max(size, 1)
        loads = vectors * (1 + width * sum(_stride(operand, axis) > 1 for operand in kernel.operands))
        return loads if axis < kernel.kept else loads + math.log2(width) / max(_terms(kernel), 1)

    written = [view for _, view in kernel.epilogue[1].writes] if kernel.epilogue else [kernel.result]
    axes = [
        axis
        for axis in range(len(kernel.extents))
        if axis >= kernel.kept or all(view.strides[axis] == 1 for view in written)
    ]
    return min(
        (axis for axis in axes if frame.width_along(axis) > 1 and cost(axis) < 1), key=cost, default=None
    )


def _private_axis(kernel: Reduce, position: int, vector_axis: int | None) -> int | None:
    others = [operand for i, operand in enumerate(kernel.operands) if i != position]
    axes = [
        axis
        for axis in range(kernel.kept)
        if others and _stride(kernel.operands[position], axis) and not _stride(others[0], axis)
    ]
    if vector_axis in axes:
        return vector_axis
    # Of the axes that are long enough for any tile, the one whose entries lie closest together.
    return max(
        axes,
        key=lambda n: (min(kernel.extents[n].size, _LARGEST_TILE), -_stride(kernel.operands[position], n)),
        default=None,
    )


def _register_tiles(
    kernel: Reduce, frame: Frame, total: int, private: list[int | None], vector_axis: int | None, width: int
) -> dict[int, int]:
    """The tile with the fewest loads for each product that the registers can hold."""
    if len(private) < 2 or frame.target.ring.block > 1:
        return {axis: 1 for axis in private if axis is not None}
    left, right = _parts_read(kernel)
    products = max(left * right // 2, total)

    def choices(axis: int | None) -> list[int]:
        if axis is None:
            return [1]
        extent = kernel.extents[axis]
        step = width if axis == vector_axis else 1
        # A tile that leaves a remainder costs a second copy of the loop, which only a long axis repays.
        divides = extent.size if extent.limit is None else extent.scale
        sizes = range(1, min(_LARGEST_TILE, max(extent.size // step, 1)) + 1)
        # So does an axis of unknown length, since a pair there halves the loads of the other operand.
        least = 2 if extent.limit is not None and axis != vector_axis else 1
        return [n for n in sizes if n <= least or divides % (n * step) == 0 or extent.size >= 12 * n * step]

    def fits(tile: tuple[int, ...]) -> bool:
        area = tile[0] * tile[1]
        # One operand's entries are held, and about half of one of the other's is in use at a time.
        held = min(tile[0] * left + math.ceil(right / 2), tile[1] * right + math.ceil(left / 2))
        return area == 1 or (
            area * total + held <= frame.target.host.registers and area * products <= _TILE_PRODUCTS
        )

    best = min(
        filter(fits, itertools.product(*map(choices, private))),
        key=lambda tile: (tile[0] * left + tile[1] * right) / (tile[0] * tile[1]),
    )
    return {axis: size for axis, size in zip(private, best) if axis is not None}


def _keeps_panel_near(
    kernel: Reduce, frame: Frame, private: list[int | None], vector_axis: int | None, tiles: dict[int, int]
) -> bool:
    """Whether one tile's vectors fit the first-level cache while all of the other operand sweeps past."""
    assert vector_axis is not None
    vectors = kernel.operands[private.index(vector_axis)]
    other = kernel.operands[1 - private.index(vector_axis)]
    panel = _terms(kernel) * tiles[vector_axis] * frame.target.host.vector_bytes * _live_parts(vectors)
    swept = _entries(kernel, other) * _live_parts(other) * WORD_BYTES[frame.target.ring.word]
    whole = _entries(kernel, vectors) * _live_parts(vectors) * WORD_BYTES[frame.target.ring.word]
    return whole > _NEAR_BLOCK_BYTES and 2 * panel <= _NEAR_BLOCK_BYTES and swept <= _block_bytes(frame)


def _vectors_together(kernel: Reduce, axis: int, width: int, parts: int) -> int:
    """A long sum of rows reads whole cache lines, and keeps several additions in flight."""
    extent = kernel.extents[axis]
    if extent.limit is not None or _terms(kernel) < _FEWEST_BLOCKED_TERMS:
        return 1
    return max(
        n for n in range(1, max(_LARGEST_TILE // parts, 1) + 1) if n == 1 or extent.size % (n * width) == 0
    )


def _term_block(kernel: Reduce, frame: Frame) -> int | None:
    """Where both operands outgrow the cache, a run of terms for which they do not."""
    if kernel.epilogue or kernel.kept == len(kernel.extents) or kernel.extents[kernel.kept].limit:
        return None
    size, word = kernel.extents[kernel.kept].size, WORD_BYTES[frame.target.ring.word]
    smaller = min(_entries(kernel, operand) * _live_parts(operand) * word for operand in kernel.operands)
    if smaller <= _block_bytes(frame):
        return None
    fewest = math.ceil(_FEWEST_BLOCKED_TERMS * size / _terms(kernel))
    block = max(size * _NEAR_BLOCK_BYTES // smaller, fewest)
    return block if 2 * block <= size else None


def _cache_block(kernel: Reduce, frame: Frame, axis: int, operand: Operand, tile: int) -> int | None:
    assert isinstance(operand, View)
    facts, target = operand.facts, frame.target
    words = facts.count(UNIFORM) * target.ring.block + facts.count(VARYING) * target.lanes
    element_bytes = words * WORD_BYTES[target.ring.word]
    row_bytes = max(_terms(kernel) * element_bytes, 1)
    largest = max(_entries(kernel, view) for view in (*kernel.operands, kernel.result))
    near = largest * element_bytes <= _SMALL_TENSOR_BYTES and 2 * row_bytes <= _NEAR_BLOCK_BYTES
    block = max((_NEAR_BLOCK_BYTES if near else _block_bytes(frame)) // row_bytes // tile, 1) * tile
    return block if 2 * block <= kernel.extents[axis].size else None

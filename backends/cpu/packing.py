"""Moving values between NumPy arrays and the layout that native code uses."""

import math
from typing import NamedTuple

import numpy as np

from circuitc.backends.kernels.facts import UNIFORM, VARYING, ZERO, Facts
from circuitc.backends.memory import Allocate, aligned_empty
from circuitc.backends.rings.base import Ring
from circuitc.backends.rings.builder import WORD_DTYPES
from circuitc.backends.rings.floats import NumPyRing
from circuitc.backends.rings.series import scalars_of
from circuitc.ir.ops import Shape

_CHUNK = 2**16


class Packed(NamedTuple):
    """A tensor's words: `uniform` is [part, element, block] and `varying` is [element, part, lane].

    For a run of many groups, each has one more axis in front.
    """

    facts: Facts
    uniform: np.ndarray
    varying: np.ndarray


def empty(
    ring: Ring, facts: Facts, size: int, lanes: int, groups: Shape = (), allocate: Allocate = aligned_empty
) -> Packed:
    dtype = WORD_DTYPES[ring.word]
    uniform = allocate((*groups, facts.count(UNIFORM), size, ring.block), dtype)
    return Packed(facts, uniform, allocate((*groups, size, facts.count(VARYING), lanes), dtype))


def parts_with(facts: Facts, fact: int) -> list[int]:
    return [part for part, own in enumerate(facts) if own == fact]


def pack_uniform(ring: Ring, elements: np.ndarray, groups: Shape = ()) -> Packed:
    """A value that is the same in every lane. For a ring of one part nothing is copied."""
    encoded = ring.encode(elements)
    words = encoded.reshape(*groups, math.prod(encoded.shape[len(groups) : -1]), ring.parts, ring.block)
    uniform = np.ascontiguousarray(words.swapaxes(-2, -3))
    return Packed((UNIFORM,) * ring.parts, uniform, np.empty((*groups, 0, 0, 0), words.dtype))


def pack_constants(ring: Ring, numbers: np.ndarray, facts: Facts) -> Packed:
    """A table. It is converted piece by piece, because most parts of a series would be zeros."""
    if ring.parts == 1:
        return pack_uniform(ring, ring.constants(numbers))
    is_plain = isinstance(scalars_of(ring), NumPyRing) and numbers.dtype == WORD_DTYPES[ring.word]
    if is_plain and ring.block == 1 and parts_with(facts, UNIFORM) == [0]:
        return Packed(facts, numbers.reshape(1, -1, 1), np.empty((0, 0, 0)))
    flat = numbers.reshape(-1)
    packed = empty(ring, facts, flat.size, 1)
    for start in range(0, flat.size, _CHUNK):
        piece = pack_uniform(ring, ring.constants(flat[start : start + _CHUNK]))
        packed.uniform[:, start : start + _CHUNK] = piece.uniform[parts_with(facts, UNIFORM)]
    return packed


def pack_points(ring: Ring, elements: np.ndarray, lanes: int) -> Packed:
    """A batch, `lanes` points to a group. Spare lanes repeat the last point, and so add no fault."""
    groups = -(-len(elements) // lanes)
    words = ring.encode(elements[np.minimum(np.arange(groups * lanes), len(elements) - 1)])
    size = math.prod(words.shape[1:-1])
    packed = empty(ring, (VARYING,) * ring.parts, size, lanes, (groups,))
    packed.varying[...] = np.moveaxis(words.reshape(groups, lanes, size, ring.parts), 1, -1)
    return packed


def unpack(ring: Ring, packed: Packed, shape: Shape) -> np.ndarray:
    """Elements of shape (groups..., lanes, *shape)."""
    facts, uniform, varying = packed
    *groups, size, _, lanes = varying.shape
    if facts == (UNIFORM,) and lanes == 1:
        words = uniform
    else:
        words = np.empty((*groups, lanes, size, ring.parts, ring.block), uniform.dtype)
        zero = ring.encode(np.asarray(ring.constant(0), ring.dtype)).reshape(ring.parts, ring.block)
        words[..., parts_with(facts, ZERO), :] = zero[parts_with(facts, ZERO)]
        words[..., parts_with(facts, UNIFORM), :] = uniform.swapaxes(-2, -3)[..., None, :, :, :]
        words[..., parts_with(facts, VARYING), :] = np.moveaxis(varying, -1, -3)[..., None]
    return ring.decode(words.reshape(*groups, lanes, *shape, ring.parts * ring.block))

"""The rings and tiers that evaluation is tested in."""

import numpy as np

import circuitc as cc
from circuitc import rings
from circuitc.ir.gates import GATES

BABY_BEAR, MERSENNE, GOLDILOCKS = 2013265921, 2**61 - 1, 2**64 - 2**32 + 1
NATIVE_TIERS = ["tape", "compiled", "tensor"]
TIERS = [*NATIVE_TIERS, "interpreter"]
UNARY_ANALYTIC = tuple(name for name, gate in GATES.items() if gate.arity == 1 and gate.smooth)
UNARY_NONSMOOTH = tuple(
    name for name, gate in GATES.items() if gate.arity == 1 and not (gate.smooth or gate.fault)
)

NATIVE_RINGS = {
    "float64": rings.Float64(),
    "float32": rings.Float32(),
    "complex": rings.Complex128(),
    "series": rings.Series(2),
    "complex-series": rings.Series(1, rings.Complex128()),
    "long-series": rings.Series(9),
    "field-series": rings.Series(1, rings.PrimeField(BABY_BEAR)),
    "baby-bear": rings.PrimeField(BABY_BEAR),
    "mersenne": rings.PrimeField(MERSENNE),
    "goldilocks": rings.PrimeField(GOLDILOCKS),
    "prime-64": rings.PrimeField(2**64 - 59),
    "uint64": rings.UInt64(),
    "interval": rings.Interval(),
}
RINGS = {
    **NATIVE_RINGS,
    "integers": rings.Integers(),
    "rationals": rings.Rationals(),
    "prime-127": rings.PrimeField(2**127 - 1),
}


def tiers_of(ring):
    return ["interpreter"] if isinstance(ring, rings.Integers | rings.Rationals) else TIERS


def elements(ring, numbers):
    return ring.constants(np.array(numbers))


def random_elements(ring, shape, rng):
    shape = (*shape, *ring.element_shape)
    if ring.dtype.kind == "u":
        return ring.asarray(rng.integers(0, 2**64, shape, np.uint64), "x")
    if ring.dtype == object:
        return ring.asarray(rng.integers(-(2**62), 2**62, shape), "x")
    values = rng.uniform(-0.5, 0.5, shape) + (
        1j * rng.uniform(-0.5, 0.5, shape) if ring.dtype.kind == "c" else 0
    )
    if ring == rings.Interval():
        values[..., 1] = values[..., 0] + 1e-12
    return values.astype(ring.dtype)


def assert_agree(ring, found, expected):
    """Exact rings agree exactly. The others agree to rounding, on the scale of the largest entry."""
    found, expected = (own if isinstance(own, tuple) else (own,) for own in (found, expected))
    for got, wanted in zip(found, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if ring.dtype.kind in "uO":
            assert got.tolist() == wanted.tolist()
        else:
            assert np.isfinite(wanted).all()
            tolerance = 1e-4 if ring.dtype == np.float32 else 1e-8 if ring == rings.Interval() else 1e-12
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * max(1, abs(wanted).max()))


def check_against_interpreter(circuit, ring, tier, arguments, reference=None):
    """`arguments` is a batch. Its first point also runs alone."""
    expected = cc.compile(reference or circuit, ring, tier="interpreter")(*arguments)
    run = cc.compile(circuit, ring, tier=tier)
    assert_agree(ring, run(*arguments), expected)
    first = tuple(own[0, ...] for own in expected) if isinstance(expected, tuple) else expected[0, ...]
    assert_agree(ring, run(*(own[0, ...] for own in arguments)), first)

import mpmath
import numpy as np
import pytest

import circuitc as cc

GENERATOR = np.random.default_rng(0)
POINTS = np.concatenate(
    [
        GENERATOR.uniform(-1.5, 1.5, 1500),
        GENERATOR.uniform(-25, 25, 1000),
        GENERATOR.uniform(-745, 709.7, 500),
        10.0 ** GENERATOR.uniform(-320, 0, 200),
    ]
)


def native(name, points, ring=None):
    return cc.compile(cc.trace(getattr(cc, name), x=len(points)), ring, tier="tensor")(points)


@pytest.mark.parametrize("ring", [cc.rings.Float64(), cc.rings.Float32()], ids=str)
@pytest.mark.parametrize(("name", "ulps"), [("exp", 1), ("tanh", 3), ("erf", 3)])
def test_error_in_the_last_place(name, ulps, ring):
    points = POINTS[np.log(np.finfo(ring.dtype).max) > POINTS].astype(ring.dtype)
    found = native(name, points, ring)
    steps = np.spacing(np.abs(found)).tolist()
    with mpmath.workprec(120):
        errors = [
            abs(getattr(mpmath, name)(x) - y) / step
            for x, y, step in zip(points.tolist(), found.tolist(), steps)
        ]
    assert max(errors) <= ulps


@pytest.mark.parametrize("ring", [cc.rings.Float64(), cc.rings.Float32()], ids=str)
def test_special_values(ring):
    points = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 710, -746, 0.0, -0.0])
    np.testing.assert_array_equal(
        native("exp", points, ring), [np.nan, np.inf, 0, np.inf, 0, np.inf, 0, 1, 1]
    )
    for name in ("tanh", "erf"):
        found = native(name, points, ring)
        np.testing.assert_array_equal(found, np.sign(points))
        assert np.signbit(found[-1])

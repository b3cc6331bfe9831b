"""The `polynomial` option of `cc.Learner`: its training and its measurements in + and × alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from circuitc.approximation.options import make_request
from circuitc.approximation.polynomials import calibrated
from circuitc.checks import real_number
from circuitc.evaluation.guards import Runner
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError
from circuitc.ir.polynomials.rewriting import gates_of

# Iterations end in plain steps, which leave almost no error in the derivatives that a sketch needs.
_DEFAULTS = {
    "tolerance": 1e-8,
    "minimize": "products",
    "derivatives": 3,
    "method": "iteration",
    "margin": 3.0,
}

# Besides the plain training, calibration runs those that delete these shares of the units.
_SHARES = (0.1, 0.5, 0.9)


class PolynomialTraining:
    """`loop` maps (state..., downweights) to the last state, whose first `count` arrays are the parameters.

    The gradient is already in it, so no polynomial is ever differentiated to make a step.
    """

    def __init__(self, loop: Circuit, state: Sequence[np.ndarray], count: int, option: Any) -> None:
        settings = _settings(option)
        self._margin = real_number("the margin", settings["margin"], least=1)
        self._request = make_request(
            settings["tolerance"], None, settings["minimize"], settings["derivatives"], settings["method"]
        )
        self.ingredients = [self._request, self._margin]
        draws = np.random.default_rng(0).random((len(_SHARES) + 1, loop.inputs[-1].size))
        samples = [*state, 1.0 * (draws < np.array([0, *_SHARES])[:, None])]
        result = calibrated(loop, samples, self._request, self._margin)
        self.loop, self.report = result.circuit, result.report
        self._parameters = Runner(self.loop)(samples)[:count]
        self._measurements: dict[Circuit, Circuit] = {}

    def measurement(self, circuit: Circuit) -> Circuit:
        """A measurement is calibrated on the models that the calibration runs trained."""
        if circuit not in self._measurements and gates_of(circuit):
            result = calibrated(circuit, self._parameters, self._request, self._margin)
            self._measurements[circuit] = result.circuit
        return self._measurements.get(circuit, circuit)


def _settings(option: Any) -> dict[str, Any]:
    given = {} if option is True else option
    if not isinstance(given, Mapping) or not set(given) <= set(_DEFAULTS):
        raise InputError(
            f"polynomial is True, False, or a dict with some of {list(_DEFAULTS)}, not {option!r}"
        )
    return {**_DEFAULTS, **given}

"""The words through which native code and Python talk during a run."""

import concurrent.futures

import numpy as np

from circuitc.ir.errors import ConvergenceError, IndexRangeError, NumericalError
from circuitc.ir.gates import CHECKS

FAULT = 0  # written by native code: one of the codes below
CANCEL = 1  # set from another thread; every loop returns at its next step
PROGRESS = 2  # steps taken by the main loop, which is the one that gives the first output
FIRST_STEP = 3  # the main loop runs only the steps from FIRST_STEP up to LAST_STEP
LAST_STEP = 4
WORDS = 8

INDEX_OUT_OF_RANGE = 1
DIVISION_BY_ZERO = 2
CHECK_CODES = {name: code for code, name in enumerate(CHECKS, 5)}  # 3 and 4 are those of exported source
CHECK_FAULTS = {CHECK_CODES[name]: fault for name, fault in CHECKS.items()}


def new_status() -> np.ndarray:
    """All zeros means: no fault, not cancelled, and every step."""
    return np.zeros(WORDS, np.int64)


def raise_fault(code: int) -> None:
    if code == INDEX_OUT_OF_RANGE:
        raise IndexRangeError("an index that the circuit computed is outside its axis")
    if code == DIVISION_BY_ZERO:
        raise NumericalError("division by zero")
    if code in CHECK_FAULTS:
        raise ConvergenceError(CHECK_FAULTS[code])


def advance(status: np.ndarray | None, steps: int = 1) -> None:
    """Count the steps of a loop in Python, and end it once it is cancelled."""
    if status is not None:
        if status[CANCEL]:
            raise concurrent.futures.CancelledError
        status[PROGRESS] += steps

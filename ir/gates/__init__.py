"""One record for each element-wise gate beyond + and ×. Passes, rings and targets read them from here."""

from circuitc.ir.gates import analytic, binary, checks, piecewise, transcendental
from circuitc.ir.gates.record import Gate

GATES: dict[str, Gate] = {
    gate.name: gate
    for gate in (*analytic.GATES, *transcendental.GATES, *piecewise.GATES, *binary.GATES, *checks.GATES)
}
CHECKS = {gate.name: gate.fault or "" for gate in checks.GATES}

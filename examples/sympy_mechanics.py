"""A triple pendulum: SymPy derives the equations of motion, circuitc compiles them, SciPy integrates."""

import numpy as np
import sympy
from scipy.integrate import solve_ivp
from sympy.physics.mechanics import LagrangesMethod, dynamicsymbols

import circuitc as cc

LINKS = 3
GRAVITY = sympy.Rational(981, 100)
TIME = sympy.Symbol("t")  # what dynamicsymbols depend on


def energies(angles: list[sympy.Expr]) -> tuple[sympy.Expr, sympy.Expr]:
    """Kinetic and potential energy, for unit masses on rods of unit length."""
    x = y = kinetic = potential = sympy.S.Zero
    for angle in angles:
        x, y = x + sympy.sin(angle), y - sympy.cos(angle)
        kinetic += (x.diff(TIME) ** 2 + y.diff(TIME) ** 2) / 2
        potential += GRAVITY * y
    return kinetic, potential


def main() -> None:
    angles, speeds = list(dynamicsymbols(f"q:{LINKS}")), list(dynamicsymbols(f"q:{LINKS}", 1))
    kinetic, potential = energies(angles)
    model = LagrangesMethod(kinetic - potential, angles)
    model.form_lagranges_equations()

    # The list of symbols becomes one vector input, and each matrix one output.
    circuit = cc.from_sympy([model.mass_matrix, model.forcing], [angles + speeds])
    circuit, report = cc.optimize(circuit, allow="cancel", report=True)
    print(report)
    dynamics = cc.compile(circuit)

    def slope(_: float, state: np.ndarray) -> np.ndarray:
        mass, forcing = dynamics(state)
        return np.concatenate([state[LINKS:], np.linalg.solve(mass, forcing[:, 0])])

    start = np.array([1.0] * LINKS + [0.0] * LINKS)
    path = solve_ivp(slope, (0, 3), start, method="DOP853", rtol=1e-10, atol=1e-10)
    energy = cc.compile(cc.from_sympy(kinetic + potential, [angles + speeds]))(path.y.T)
    print(f"angles after 3 seconds: {path.y[:LINKS, -1].round(4)}")
    print(f"energy drift: {np.ptp(energy):.1e}")


if __name__ == "__main__":
    main()

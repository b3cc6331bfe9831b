"""Gates that end a run with an error unless their operand is 0. Otherwise they are 1.

A value is multiplied by its check, so the check stays for as long as the value or a derivative is read.
"""

from circuitc.ir.gates.record import Gate


def _check(name: str, fault: str) -> Gate:
    return Gate(
        name,
        (None,),
        smooth=False,
        fault=fault,
        arrays=lambda xp, x: xp.where(x == 0, 1, xp.nan),
        sympy=lambda sympy, x: sympy.Piecewise((1, sympy.Eq(x, 0)), (sympy.nan, True)),
    )


GATES = (
    _check("unless_endless", "a while_loop has not ended within its max_steps"),
    _check("unless_rootless", "find_root found no root from this guess"),
    _check("unless_huge", "the matrix is too large for expm, which takes norms up to 2**66"),
    _check("unless_singular", "the Jacobian is singular at the root, so the root has no derivative"),
)

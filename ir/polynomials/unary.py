"""The cheapest replacement for a gate of one operand."""

import functools

from circuitc.ir.polynomials.fits import fit
from circuitc.ir.polynomials.functions import FUNCTIONS, require_domain
from circuitc.ir.polynomials.iterations import EXPONENTS, iterate
from circuitc.ir.polynomials.replacement import MAX_DEGREE, Replacement, Request, UnreachableError


@functools.lru_cache(maxsize=1024)
def approximate(gate: str, low: float, high: float, request: Request) -> Replacement:
    require_domain(gate, low, high)
    found: list[Replacement] = []
    refusals: list[UnreachableError] = []
    most = MAX_DEGREE
    if gate in EXPONENTS and request.tolerance is not None and request.method != "minimax":
        try:
            found.append(iterate(gate, low, high, request))
        except UnreachableError as refusal:
            refusals.append(refusal)
        else:
            if request.method == "iteration":
                return found[0]
            # Past these degrees a fit takes more products, or more depth, than the iteration.
            products, depth = found[0].cost
            most = min(most, int(products**2 / 2) + 2 if request.minimize == "products" else 2**depth)
    ranges = [(low, high)]
    # On a symmetric range, half of the terms vanish, which can pay for its greater width.
    reach = max(-low, high)
    if (
        FUNCTIONS[gate].parity is not None
        and request.tolerance is not None
        and reach < high - low < 2 * reach
    ):
        ranges.append((-reach, reach))
    for start, stop in ranges:
        try:
            found.append(fit(gate, start, stop, request, most))
        except UnreachableError as refusal:
            refusals.append(refusal)
    if not found:
        raise min(refusals, key=lambda refusal: refusal.reachable)
    return min(found, key=lambda replacement: replacement.cost.rank(request.minimize))

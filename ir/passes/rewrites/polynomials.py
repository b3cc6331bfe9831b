"""Reading a graph as polynomials in the nodes that are not looked into, its atoms."""

from collections import defaultdict
from fractions import Fraction

from circuitc.ir.build import uniform_value
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.ops import VIEWS
from circuitc.ir.passes.rewrites.folding import residue
from circuitc.ir.passes.rewrites.guards import CANCEL, Context
from circuitc.ir.traverse import use_counts

Coefficient = int | Fraction | float
Monomial = tuple[tuple[int, int], ...]  # (atom, exponent), by ascending atom
Polynomial = dict[Monomial, Coefficient]

_MAX_FACTORS = 32
_MAX_BITS = 600
_LARGEST_TERM = 2 ** (_MAX_BITS // 2)  # of a fraction


def _is_moderate(value: object) -> bool:
    """Whether `value` can be a coefficient: the product of two such neither overflows nor vanishes."""
    if isinstance(value, float):
        return 1e-15 < abs(value) < 1e19
    return isinstance(value, int | Fraction) and 0 < abs(value.numerator) < _LARGEST_TERM > value.denominator


class Polynomials:
    """`of` maps the top node of each sum or product to its polynomial, and `atoms` numbers the rest.

    A sum with several readers is always an atom. So is such a product, unless `through_shared`.
    """

    def __init__(self, circuit: Circuit, context: Context, through_shared: bool) -> None:
        self.context = context
        self.through_shared = through_shared
        self.uses = use_counts(circuit.nodes, circuit.outputs)
        self.atoms = _inputs_first(circuit)
        self.number = {node: position for position, node in enumerate(self.atoms)}
        self.coefficients = {
            node: value
            for node in circuit.special_nodes
            if isinstance(value := uniform_value(node), Coefficient) and _is_moderate(value)
        }
        self.products: dict[Node, tuple[Coefficient, Monomial]] = {}
        for node in circuit.nodes:
            if node.op in ("mul", "neg") and not node.control:
                self.products[node] = self._product(node)
        self.of: dict[Node, Polynomial] = {}
        self.needed = set(circuit.outputs)
        self.as_written: set[Node] = set()
        for node in reversed(circuit.nodes):
            if node in self.needed:
                self._read(node)

    def _term(self, node: Node) -> tuple[Coefficient, Monomial]:
        product = self.products.get(node)
        if product and (self.through_shared or node.op == "neg" or self.uses[node] == 1):
            coefficient, monomial = product
            small = len(monomial) <= _MAX_FACTORS and all(e.bit_length() < _MAX_BITS for _, e in monomial)
            if small and _is_moderate(coefficient):
                return product
        if node in self.coefficients:
            return self.coefficients[node], ()
        return 1, ((self.number[node], 1),)

    def _product(self, node: Node) -> tuple[Coefficient, Monomial]:
        coefficient, monomial = self._term(node.operands[0])
        if node.op == "neg":
            return -coefficient, monomial
        factor, others = self._term(node.operands[1])
        if not (monomial and others):
            return coefficient * factor, monomial or others
        exponents = dict(monomial)
        for atom, exponent in others:
            exponents[atom] = exponents.get(atom, 0) + exponent
        return coefficient * factor, tuple(sorted(exponents.items()))

    def _read(self, top: Node) -> None:
        polynomial = None
        if top.op in ("add", "sub", "mul", "neg") and not top.control and top not in self.as_written:
            polynomial = self._polynomial(top)
        if polynomial is None:
            self.needed.update(top.operands)
        else:
            self.of[top] = polynomial
            self.needed.update(self.atoms[atom] for monomial in polynomial for atom, _ in monomial)

    def _polynomial(self, top: Node) -> Polynomial | None:
        """None if terms would cancel, and that is not allowed."""
        terms: dict[Monomial, Coefficient] = defaultdict(int)
        pending, inner, rounded = [(top, 1)], [], False
        while pending:
            node, sign = pending.pop()
            if node.op in ("add", "sub", "neg") and (node is top or self.uses[node] == 1):
                inner.append(node)
                pending.append((node.operands[-1], sign if node.op == "add" else -sign))
                pending += [(node.operands[0], sign)] if node.op != "neg" else []
            else:
                coefficient, monomial = self.products[top] if node is top else self._term(node)
                terms[monomial] += sign * coefficient
                rounded |= not monomial and (
                    isinstance(coefficient, float) or not -(2**24) <= coefficient <= 2**24
                )
        lost = [monomial for monomial, total in terms.items() if total == 0 and (monomial or rounded)]
        if lost and CANCEL not in self.context.guards:
            self.as_written.update(inner)
            return None
        if self.context.modulus is None and all(terms.values()):
            return terms
        reduced = {monomial: residue(total, self.context) for monomial, total in terms.items()}
        return {m: total for m, total in reduced.items() if isinstance(total, Coefficient) and total != 0}


def _inputs_first(circuit: Circuit) -> list[Node]:
    """Every node, led by the inputs and their entries in order: equal subproblems then factor alike."""
    keys: dict[Node, tuple[int, ...]] = {node: (position,) for position, node in enumerate(circuit.inputs)}
    for node in circuit.special_nodes:
        if node.op in VIEWS and node.operands[0] in keys:
            keys[node] = keys[node.operands[0]] + (node.attrs if node.op == "slice" else ())
    return sorted(keys, key=keys.__getitem__) + [node for node in circuit.nodes if node not in keys]

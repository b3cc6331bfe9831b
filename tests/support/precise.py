"""Evaluation in 256 bits, where rounding cannot hide or fake an approximation's error."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import arb, ctx, fmpq

import circuitc as cc
from circuitc.backends.interpreter import interpret
from circuitc.ir.gates import GATES as RECORDS
from circuitc.ir.polynomials.functions import FUNCTIONS

GATES = {
    "reciprocal": lambda x: 1 / x,
    "sigmoid": lambda x: (1 + (x / 2).tanh()) / 2,
    "softplus": lambda x: (1 + x.exp()).log(),
}


def number(value):
    return arb(fmpq(value.numerator, value.denominator) if isinstance(value, Fraction) else value)


def each(function, *arrays):
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


@dataclass(frozen=True)
class Precise(cc.rings.Ring):
    dtype = np.dtype(object)
    gates = frozenset({*FUNCTIONS, "softmax", "log_softmax", "below", "floor", "select"})

    def constant(self, value):
        return np.array(number(value), object)

    def add(self, left, right):
        return np.asarray(left + right, object)

    def mul(self, left, right):
        return np.asarray(left * right, object)

    def neg(self, operand):
        return np.asarray(-operand, object)

    def gate(self, name, operand):
        return each(GATES.get(name) or RECORDS[name].on_balls, operand)

    def binary_gate(self, name, left, right):
        return each(lambda a, b: arb(int(a < b)), left, right)

    def select(self, condition, chosen, otherwise):
        return each(lambda holds, a, b: b if holds == 0 else a, condition, chosen, otherwise)

    def maximum(self, left, right):
        return each(lambda a, b: max(a, b, key=float), left, right)


def taylor_terms(circuit, arguments, directions=None, order=0):
    """For each output, its Taylor coefficients along `directions` as balls, on a last axis."""
    inputs = []
    for position, (node, value) in enumerate(zip(circuit.inputs, arguments)):
        if node.control:
            inputs.append(np.asarray(value, np.int64))
            continue
        terms = np.zeros((*node.shape, order + 1))
        terms[..., 0] = value
        if order:
            terms[..., 1] = directions[position]
        inputs.append(each(arb, terms))
    with ctx.workprec(256):
        return interpret(circuit, cc.rings.Series(order, Precise()), inputs)


def differences(first, second, arguments, directions=None, order=0):
    """For each output, |first − second| and its derivatives along `directions`, on a last axis."""
    pairs = zip(*(taylor_terms(circuit, arguments, directions, order) for circuit in (first, second)))
    factorials = [math.factorial(k) for k in range(order + 1)]
    return [np.abs(each(float, a - b).astype(float)) * factorials for a, b in pairs]

"""Calls that work entry by entry."""

import functools

from circuitc.dsl import functions, tensor
from circuitc.dsl.dispatch import CALLS

CALLS.update(
    add=functools.partial(tensor.elementwise, "add"),
    subtract=functools.partial(tensor.elementwise, "sub"),
    multiply=functools.partial(tensor.elementwise, "mul"),
    less=lambda a, b: tensor.integer_op("less", a, b),
    greater=lambda a, b: tensor.integer_op("less", b, a),
    less_equal=lambda a, b: tensor.integer_op("less", b, a, negate=True),
    greater_equal=lambda a, b: tensor.integer_op("less", a, b, negate=True),
    equal=lambda a, b: tensor.integer_op("equal", a, b),
    not_equal=lambda a, b: tensor.integer_op("equal", a, b, negate=True),
    floor_divide=functools.partial(tensor.integer_op, "floordiv"),
    remainder=functools.partial(tensor.integer_op, "mod"),
    bitwise_and=functools.partial(tensor.bitwise, "and"),
    bitwise_or=functools.partial(tensor.bitwise, "or"),
    bitwise_xor=functools.partial(tensor.bitwise, "xor"),
    invert=lambda x: ~x,
    divide=tensor.divide,
    power=tensor.power,
    negative=lambda x: -x,
    square=lambda x: x**2,
    absolute=functions.abs,
)
for _name in ("exp", "log", "sqrt", "reciprocal", "sin", "cos", "tanh", "erf", "maximum", "minimum", "where"):
    CALLS[_name] = getattr(functions, _name)

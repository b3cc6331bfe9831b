"""The arithmetic of control values: signed 64-bit integers."""

from dataclasses import dataclass

import numpy as np

from circuitc.backends.rings.base import Element
from circuitc.backends.rings.builder import Builder, Value
from circuitc.backends.rings.floats import NumPyRing
from circuitc.backends.rings.integers import WrappingArithmetic
from circuitc.backends.status import DIVISION_BY_ZERO
from circuitc.ir.build import Number


@dataclass(frozen=True)
class Indices(NumPyRing):
    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int64)

    @property
    def word(self) -> str:
        return "i64"

    def constant(self, value: Number) -> np.ndarray:
        return np.asarray(value, np.int64)

    def arithmetic(self, builder: Builder) -> "IndexArithmetic":
        return IndexArithmetic(self, builder)


INDICES = Indices()


class IndexArithmetic(WrappingArithmetic):
    def integer_op(self, op: str, left: Value, right: Value) -> Element:
        builder = self.builder
        if op in ("less", "equal"):
            holds = builder.compare("icmp slt" if op == "less" else "icmp eq", left, right)
            return (builder.cast("zext", holds, "i64"),)
        zero, one, minus_one = (builder.const("i64", number) for number in (0, 1, -1))
        by_zero, by_minus_one = (builder.compare("icmp eq", right, number) for number in (zero, minus_one))
        builder.fail_if(by_zero, DIVISION_BY_ZERO)
        # The processor traps on a divisor of 0, and on −1 when the quotient overflows.
        divisor = builder.select(builder.binary("or", by_zero, by_minus_one), one, right)
        left = builder.select(by_minus_one, self.sub_words(zero, left), left)
        quotient, remainder = builder.binary("sdiv", left, divisor), builder.binary("srem", left, divisor)
        signs_differ = builder.compare("icmp slt", builder.binary("xor", remainder, divisor), zero)
        rounded_up = builder.binary("and", signs_differ, builder.compare("icmp ne", remainder, zero))
        if op == "mod":
            return (builder.select(rounded_up, self.add_words(remainder, divisor), remainder),)
        return (builder.select(rounded_up, self.sub_words(quotient, one), quotient),)

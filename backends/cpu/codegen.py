"""From a plan to an LLVM module: a function for each distinct kernel, and the loops that call them."""

from collections.abc import Sequence

from circuitc.backends import status
from circuitc.backends.cpu.builder import STATUS, LLVMBuilder, Module
from circuitc.backends.cpu.frame import Frame, Place, Target
from circuitc.backends.cpu.maps import emit_map
from circuitc.backends.cpu.reductions import emit_reduce
from circuitc.backends.kernels.arena import region_bytes
from circuitc.backends.kernels.facts import UNIFORM, VARYING
from circuitc.backends.kernels.steps import Constant, Extent, Map, Plan, Reduce, Repeat, Step, View
from circuitc.backends.rings.builder import Index, Value
from circuitc.ir.errors import our_fault


def generate(plan: Plan, target: Target) -> str:
    """A module that exports two functions.

    `run(status, pointers, arena)` evaluates once; `pointers` holds the uniform and the varying region
    of each of the caller's buffers. `run_many(status, pointers, arena, strides, count)` does so `count`
    times, moving each pointer on by its stride in bytes.
    """
    module = Module()
    driver = _Driver(target, module, plan.main)
    driver.emit(plan.steps)
    module.define("run", driver.builder, export=True)

    builder = LLVMBuilder(module)
    pointers, arena, strides, count = map(builder.parameter, ("ptr", "ptr", "ptr", "i64"))
    current = builder.allocate("ptr", 2 * len(plan.externals))
    with builder.loop(0, count) as group:
        builder.return_if(builder.is_cancelled())
        with builder.loop(0, 2 * len(plan.externals)) as slot:
            first = builder.load(builder.offset(pointers, "ptr", slot.index), "ptr")
            stride = builder.load(builder.offset(strides, "i64", slot.index), "i64")
            moved = builder.offset(first, "i8", builder.binary("mul", stride, group.index))
            builder.store(moved, builder.offset(current, "ptr", slot.index))
        builder.call("run", [current, arena])
    module.define("run_many", builder, export=True)
    return str(module)


class _Driver:
    def __init__(self, target: Target, module: Module, main: Repeat | None) -> None:
        self.target = target
        self.main = main
        self.module = module
        self.builder = LLVMBuilder(module)
        self.pointers = self.builder.parameter("ptr")
        self.arena = self.builder.parameter("ptr")
        self.positions: dict[Repeat, Index] = {}

    def emit(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Repeat):
                self._repeat(step)
            else:
                with our_fault("a kernel", step.source):
                    self._call(step)

    def _repeat(self, repeat: Repeat) -> None:
        builder, is_main = self.builder, repeat is self.main
        start: Index = 0
        stop: Index = repeat.length
        if is_main:
            start, last = (builder.status_word(word) for word in (status.FIRST_STEP, status.LAST_STEP))
            unset = builder.compare("icmp eq", last, builder.index(0))
            stop = builder.select(
                unset, builder.index(stop), builder.intrinsic("smin", last, builder.index(stop))
            )
        with builder.block() as leave, builder.loop(start, stop) as loop:
            builder.return_if(builder.is_cancelled())
            backwards = builder.plus(repeat.length - 1, builder.times(loop.index, -1))
            self.positions[repeat] = backwards if repeat.reverse else loop.index
            if repeat.flag is None:
                self.emit(repeat.steps)
            else:
                busy = self._is_set(repeat.flag)
                with builder.when(builder.binary("xor", busy, builder.const("i1", 1))):
                    leave() if repeat.idle is None else self.emit(repeat.idle)
                with builder.when(busy):
                    self.emit(repeat.steps)
            del self.positions[repeat]
            if is_main:
                done = builder.index(builder.plus(builder.status_word(status.PROGRESS), 1))
                builder.store(done, builder.offset(STATUS, "i64", status.PROGRESS))

    def _is_set(self, flag: Map) -> Value:
        """Whether any entry is other than 0, in any lane."""
        ((node, operand),) = flag.reads.items()
        frame = Frame(flag, self.target, LLVMBuilder(self.module))
        inner, answer = frame.builder, frame.builder.parameter("ptr")
        inner.store(inner.index(0), answer)

        def look(place: Place) -> None:
            for differs in frame.arithmetic(node.control).differences_from_zero(frame.read(operand, place)):
                with inner.when(inner.any_lane(differs)):
                    inner.store(inner.index(1), answer)

        frame.nest(range(len(flag.extents)), frame.origin, look)
        found = self.builder.allocate("i64", 1)
        self.builder.call(self.module.define("is_set", inner), [*self._arguments(frame), found])
        return self.builder.compare("icmp ne", self.builder.load(found, "i64"), self.builder.index(0))

    def _call(self, kernel: Map | Reduce) -> None:
        if isinstance(kernel, Map):
            frame = emit_map(kernel, self.target, self.module)
        else:
            frame = emit_reduce(kernel, self.target, self.module)
        name = self.module.define("map" if isinstance(kernel, Map) else kernel.op, frame.builder)
        self.builder.call(name, self._arguments(frame))

    def _arguments(self, frame: Frame) -> list[Value]:
        return [
            self._count(item) if isinstance(item, Extent) else self._address(*item)
            for item in frame.arguments
        ]

    def _address(self, view: View, fact: int) -> Value:
        builder, buffer = self.builder, view.buffer
        if buffer.slot is not None:
            base = builder.load(
                builder.offset(self.pointers, "ptr", 2 * buffer.slot + (fact == VARYING)), "ptr"
            )
        else:
            before = region_bytes(buffer, self.target.ring, self.target.lanes)[0] if fact == VARYING else 0
            base = builder.offset(self.arena, "i8", buffer.offset + before)
        element: Index = view.offset
        for repeat, stride in view.moving:
            element = builder.plus(element, builder.times(self.positions[repeat], stride))
        words = builder.times(element, self.target.element_words(view, fact))
        return builder.offset(base, self.target.word(view)[0], words)

    def _count(self, extent: Extent) -> Value:
        builder, limit = self.builder, extent.limit
        assert limit is not None
        if isinstance(limit, Constant):
            length = builder.const("i64", int(limit.value.real))
        else:
            length = builder.load(self._address(limit, UNIFORM), "i64")
        length = builder.intrinsic("smin", length, builder.index(extent.size // max(extent.scale, 1)))
        return builder.index(builder.times(builder.intrinsic("smax", length, builder.index(0)), extent.scale))

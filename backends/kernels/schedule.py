"""Fuses element-wise nodes into loops, and puts a circuit's work in order."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from circuitc.backends.kernels.lengths import Lengths
from circuitc.backends.kernels.lower import is_elementwise, sources
from circuitc.backends.kernels.windows import windows_of
from circuitc.ir.circuit import Circuit
from circuitc.ir.node import Node
from circuitc.ir.ops import VIEWS
from circuitc.ir.traverse import topological, use_counts

# LLVM's time grows faster than a function's length.
MAX_FUSED_NODES = 256
MAX_EPILOGUE_NODES = 6  # an epilogue is repeated for each entry of a register tile


@dataclass(eq=False)
class Task:
    """One node, a fused group that may begin with a contraction, or the copying out of an output."""

    nodes: list[Node]
    reads: list[Node]
    output: int | None = None
    after: list["Task"] = field(default_factory=list)


@dataclass
class Schedule:
    tasks: list[Task]
    overwrites: set[int]  # the carries whose next value can be computed straight over the old one


def root(node: Node) -> Node:
    """The node whose memory a chain of views looks at."""
    while node.op in VIEWS:
        node = node.operands[0]
    return node


def schedule(
    circuit: Circuit, lengths: Lengths, carries: int, takes_epilogue: Callable[[Node], bool]
) -> Schedule:
    """Each task comes just before the first that needs it, so that its result is still in the cache."""
    groups = list(_groups(_with_limits_first(circuit, lengths), lengths))
    tasks = [_task(group, lengths) for group in _with_epilogues(groups, circuit, lengths, takes_epilogue)]
    producer = {node: task for task in tasks for node in task.nodes}
    copies = [Task([], [node], position) for position, node in enumerate(circuit.outputs)]
    readers: dict[Node, list[Task]] = defaultdict(list)
    for task in tasks + copies:
        task.after = list(dict.fromkeys(producer[node] for node in task.reads))
        for source in dict.fromkeys(map(root, task.reads)):
            readers[source].append(task)

    overwrites: set[int] = set()
    for position, (old, new) in enumerate(zip(circuit.inputs[:carries], circuit.outputs)):
        writer = producer[new]
        if _may_overwrite(old, new, writer, lengths) and new not in circuit.outputs[:position]:
            others = [task for task in readers[old] if task is not writer]
            if writer not in _ordered(others):
                writer.after = others + writer.after
                overwrites.add(position)
    return Schedule(list(_ordered(copies)), overwrites)


def _may_overwrite(old: Node, new: Node, writer: Task, lengths: Lengths) -> bool:
    if not is_elementwise(new) or lengths.computed(new):
        return False
    if writer.nodes[0].op == "contract" and old in writer.nodes[0].operands:
        return False
    return all(node is old for node in writer.reads if root(node) is old)


def _limits(node: Node, lengths: Lengths) -> list[Node]:
    if node.op in VIEWS or node.op == "scan" or not node.operands:
        return []
    return [*lengths.computed(node).values(), *lengths.reduced(node).values()]


def _with_limits_first(circuit: Circuit, lengths: Lengths) -> list[Node]:
    """The nodes in an order that puts a length before all that it bounds, though it is no operand."""
    order: dict[Node, None] = {}
    for node in circuit.nodes:
        late = [limit for limit in _limits(node, lengths) if limit not in order] if node.op != "call" else []
        order.update(dict.fromkeys([*topological(late), node]))
    return [node for node in order if node.op != "call"]


def _task(group: list[Node], lengths: Lengths) -> Task:
    inside = set(group)
    needs = (need for node in group for need in (*_limits(node, lengths), *sources(node)))
    return Task(group, [node for node in dict.fromkeys(needs) if node not in inside])


def _groups(nodes: Sequence[Node], lengths: Lengths) -> Iterator[list[Node]]:
    """Connected element-wise nodes that lie equally many kernels before the outputs.

    Counting from the outputs puts each product beside the sum that reads it, and cannot close a cycle.
    """

    def fusable(node: Node, operand: Node) -> bool:
        both = is_elementwise(node) and is_elementwise(operand)
        return both and lengths.computed(node) == lengths.computed(operand)

    level: dict[Node, int] = defaultdict(int)
    for node in reversed(nodes):
        for operand in sources(node):
            level[operand] = max(level[operand], level[node] + (not fusable(node, operand)))
        for limit in _limits(node, lengths):
            level[limit] = max(level[limit], level[node] + 1)

    leader = {node: node for node in nodes}

    def find(node: Node) -> Node:
        while leader[node] is not node:
            leader[node] = node = leader[leader[node]]
        return node

    for node in nodes:
        for operand in sources(node):
            if level[operand] == level[node]:
                leader[find(operand)] = find(node)
    groups: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        groups[find(node)].append(node)
    for group in groups.values():
        yield from (group[start : start + MAX_FUSED_NODES] for start in range(0, len(group), MAX_FUSED_NODES))


def _with_epilogues(
    groups: list[list[Node]], circuit: Circuit, lengths: Lengths, takes_epilogue: Callable[[Node], bool]
) -> list[list[Node]]:
    """Put a contraction in front of the short group that alone reads it, such as a gradient step."""
    uses = use_counts(circuit.nodes, circuit.outputs)
    for group in groups:
        if group[0].op == "scatter" and _is_spread_product(group[0], uses, lengths):
            group.insert(0, group[0].operands[0])
        elif len(group) <= MAX_EPILOGUE_NODES and all(
            node.op in ("add", "sub", "mul", "neg") for node in group
        ):
            operands = [operand for node in group for operand in node.operands]
            group[:0] = [
                operand
                for operand in operands
                if operand.op == "contract"
                and takes_epilogue(operand)
                and uses[operand] == operands.count(operand)
                and lengths.computed(operand) == lengths.computed(group[0])
            ][-1:]
    absorbed = {group[0] for group in groups if len(group) > 1}
    return [group for group in groups if len(group) > 1 or group[0] not in absorbed]


def _is_spread_product(scatter: Node, uses: Mapping[Node, int], lengths: Lengths) -> bool:
    """The gradient of a convolution by its image adds each product straight into its window."""
    product = scatter.operands[0]
    is_whole = not (_limits(scatter, lengths) or _limits(product, lengths))
    return product.op == "contract" and uses[product] == 1 and is_whole and windows_of(scatter) is not None


def _ordered(goals: Sequence[Task]) -> dict[Task, None]:
    """`goals` and all that they wait for, depth first."""
    done: dict[Task, None] = {}
    entered: set[Task] = set()
    pending = list(reversed(goals))
    while pending:
        if pending[-1] in entered:
            done[pending.pop()] = None
        else:
            entered.add(pending[-1])
            pending += [task for task in reversed(pending[-1].after) if task not in entered]
    return done

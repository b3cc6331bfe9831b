"""The sequential steps of scheduling, written so that both Python and Numba can run them.

Gates are numbered operands first. A row of `operands` or `needs` holds three gates, or -1 for none.
"""

import numpy as np


def count_uses(operands: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """How often each gate is read by an output or by a gate that an output needs."""
    uses = np.zeros(len(operands), np.int32)
    for gate in outputs:
        uses[gate] += 1
    for gate in range(len(operands) - 1, -1, -1):
        if uses[gate]:
            for position in range(3):
                if operands[gate, position] >= 0:
                    uses[operands[gate, position]] += 1
    return uses


def order_gates(needs: np.ndarray, wanted: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """The wanted gates in their own order, except that a value's last reader runs as soon as it can.

    Such a gate frees a slot for the one it takes, so running it early never costs one.
    """
    count = len(needs)
    unread = np.zeros(count, np.int32)  # readers that have yet to run
    missing = np.zeros(count, np.int32)  # operands that have yet to run
    first_reader = np.full(count, -1, np.int32)  # linked lists of 3 × reader + position
    next_reader = np.empty(3 * count, np.int32)
    for gate in range(count):
        if wanted[gate]:
            for position in range(3):
                operand = needs[gate, position]
                if operand >= 0:
                    unread[operand] += 1
                    missing[gate] += 1
                    next_reader[3 * gate + position] = first_reader[operand]
                    first_reader[operand] = 3 * gate + position
    for gate in outputs:
        unread[gate] += 2

    waiting = wanted.copy()
    order = np.empty(count, np.int32)  # gates from `done` to `queued` are about to run
    done = queued = 0
    for start in range(count):
        if waiting[start]:
            waiting[start] = False
            order[queued] = start
            queued += 1
        while done < queued:
            gate = order[done]
            done += 1
            for position in range(3):
                operand = needs[gate, position]
                if operand >= 0:
                    unread[operand] -= 1
                    link = first_reader[operand] if unread[operand] == 1 else -1
                    while link >= 0:
                        reader = link // 3
                        if waiting[reader] and missing[reader] == 0:
                            waiting[reader] = False
                            order[queued] = reader
                            queued += 1
                        link = next_reader[link]
            link = first_reader[gate]
            while link >= 0:
                reader = link // 3
                missing[reader] -= 1
                if missing[reader] == 0:
                    for position in range(3):
                        operand = needs[reader, position]
                        if waiting[reader] and operand >= 0 and unread[operand] == 1:
                            waiting[reader] = False
                            order[queued] = reader
                            queued += 1
                link = next_reader[link]
    return order[:done]


def assign_slots(
    needs: np.ndarray, order: np.ndarray, outputs: np.ndarray, inputs: int
) -> tuple[np.ndarray, int, int]:
    """Each gate's slot, the number of slots, and the depth. The slot freed last is reused first."""
    count = len(needs)
    last_reader = np.full(count, -1, np.int32)
    for gate in order:
        for position in range(3):
            if needs[gate, position] >= 0:
                last_reader[needs[gate, position]] = gate
    for gate in outputs:
        last_reader[gate] = -1

    places = np.zeros(count, np.int32)
    for gate in range(inputs):
        places[gate] = gate
    depths = np.ones(count, np.int32)
    free = np.empty(count, np.int32)
    slots, unused, deepest = inputs, 0, 0
    for gate in order:
        for position in range(3):
            operand = needs[gate, position]
            if operand >= 0:
                depths[gate] = max(depths[gate], depths[operand] + 1)
                if last_reader[operand] == gate:
                    free[unused] = places[operand]
                    unused += 1
        deepest = max(deepest, depths[gate])
        if unused:
            unused -= 1
            places[gate] = free[unused]
        else:
            places[gate] = slots
            slots += 1
    return places, slots, deepest


def assign_phases(needs: np.ndarray, order: np.ndarray, classes: np.ndarray, cycle: int) -> np.ndarray:
    """Sorting `order` by these gives runs of one opcode, which spare the tape most mispredicted jumps.

    The `cycle` classes of opcode take turns. A gate takes its class's first turn after its operands, but
    none far behind the latest, so it stays near its neighbours and few more values are alive.
    """
    phases = np.zeros(len(needs), np.int64)
    latest = 0
    for step in range(len(order)):
        gate = order[step]
        if step % 128 == 127:
            latest += cycle
        earliest = max(latest - 2 * cycle, 0)
        for position in range(3):
            if needs[gate, position] >= 0:
                earliest = max(earliest, phases[needs[gate, position]])
        phases[gate] = earliest + (classes[step] - earliest) % cycle
        latest = max(latest, phases[gate])
    return phases[order]


def plan_prefetches(code: np.ndarray, slots: int) -> None:
    """Fill the last column with a slot that is needed soon, and has not been touched for long."""
    touched = np.full(slots, -(2**30), np.int32)
    code[:, 5] = code[:, 1]
    vacant = 0
    for step in range(len(code)):
        for column in range(1, 5):
            slot = code[step, column]
            if column == 1 or not code[step, 0] >> (column - 2) & 1:
                if step - touched[slot] > 1000:
                    vacant = max(vacant, step - 12)
                    if vacant < step:
                        code[vacant, 5] = slot
                        vacant += 1
                touched[slot] = step

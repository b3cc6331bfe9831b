"""The sequential steps of scheduling, written so that both Python and Numba can run them.

Gates are numbered operands first. A row of `operands` or `needs` holds three gates, or -1 for none.
The caller supplies every array, filled with zeros, and `scratch` has a row for each of several such arrays.
"""

import numpy as np

_LAG = 8  # rounds of turns that a gate may run behind the latest
_COLD = 1000  # instructions after which a slot has probably left the nearest cache
_LOOKAHEAD = 12


def count_uses(operands: np.ndarray, outputs: np.ndarray, uses: np.ndarray) -> int:
    """How often each gate is read by an output or by a gate that an output needs."""
    for gate in outputs:
        uses[gate] += 1
    for gate in range(len(operands) - 1, -1, -1):
        if uses[gate]:
            for position in range(3):
                if operands[gate, position] >= 0:
                    uses[operands[gate, position]] += 1
    return 0


def order_gates(
    needs: np.ndarray, waiting: np.ndarray, outputs: np.ndarray, order: np.ndarray, scratch: np.ndarray
) -> int:
    """The waiting gates in their own order, except that a value's last reader runs as soon as it can.

    Such a gate frees a slot for the one it takes, so running it early never costs one. Gates whose
    `waiting` is 2 run before all others.
    """
    count = len(needs)
    unread = scratch[0]  # readers that have yet to run
    missing = scratch[1]  # operands that have yet to run
    first_reader = scratch[2]  # linked lists of 3 × reader + position, which go on in the last three rows
    for gate in range(count):
        first_reader[gate] = -1
        if waiting[gate]:
            for position in range(3):
                operand = needs[gate, position]
                if operand >= 0:
                    unread[operand] += 1
                    missing[gate] += 1
                    scratch[3 + position, gate] = first_reader[operand]
                    first_reader[operand] = 3 * gate + position
    for gate in outputs:
        unread[gate] += 2

    done = queued = 0  # the gates between these two places of `order` are about to run
    for turn in range(2 * count):
        start = turn % count
        if waiting[start] > (turn < count):
            waiting[start] = 0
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
                            waiting[reader] = 0
                            order[queued] = reader
                            queued += 1
                        link = scratch[3 + link % 3, reader]
            link = first_reader[gate]
            while link >= 0:
                reader = link // 3
                missing[reader] -= 1
                if missing[reader] == 0:
                    for position in range(3):
                        operand = needs[reader, position]
                        if waiting[reader] and operand >= 0 and unread[operand] == 1:
                            waiting[reader] = 0
                            order[queued] = reader
                            queued += 1
                link = scratch[3 + link % 3, reader]
    return done


def assign_slots(
    needs: np.ndarray, order: np.ndarray, outputs: np.ndarray, places: np.ndarray, scratch: np.ndarray
) -> int:
    """Each gate's slot, counted from 0; gives the depth. The slot freed last is reused first."""
    last_reader, depths, free = scratch[0], scratch[1], scratch[2]
    for gate in order:
        for position in range(3):
            if needs[gate, position] >= 0:
                last_reader[needs[gate, position]] = gate
    for gate in outputs:
        last_reader[gate] = -1

    slots = unused = deepest = 0
    for gate in order:
        for position in range(3):
            operand = needs[gate, position]
            if operand >= 0:
                depths[gate] = max(depths[gate], depths[operand] + 1)
                if last_reader[operand] == gate:
                    free[unused] = places[operand]
                    unused += 1
        deepest = max(deepest, depths[gate] + 1)
        if unused:
            unused -= 1
            places[gate] = free[unused]
        else:
            places[gate] = slots
            slots += 1
    return deepest


def assign_phases(needs: np.ndarray, order: np.ndarray, classes: np.ndarray, phases: np.ndarray) -> int:
    """Sorting `order` by these gives runs of one opcode, which spare the tape most mispredicted jumps.

    The classes of opcode take turns. A gate takes its class's first turn after its operands, but
    none far behind the latest, so it stays near its neighbours and few more values are alive.
    """
    cycle = latest = 0
    for own in classes:
        cycle = max(cycle, own + 1)
    for step in range(len(order)):
        gate = order[step]
        if step % 128 == 127:
            latest += cycle
        earliest = max(latest - _LAG * cycle, 0)
        for position in range(3):
            if needs[gate, position] >= 0:
                earliest = max(earliest, phases[needs[gate, position]])
        phases[gate] = earliest + (classes[step] - earliest) % cycle
        latest = max(latest, phases[gate])
    return 0


def plan_prefetches(code: np.ndarray, touched: np.ndarray) -> int:
    """Fill the last column with a slot that is needed soon, and has not been touched for long."""
    vacant = 0
    for step in range(len(code)):
        code[step, 5] = code[step, 1]
        for column in range(1, 5):
            slot = code[step, column]
            if column == 1 or not code[step, 0] >> (column - 2) & 1:
                if step - touched[slot] > _COLD:
                    vacant = max(vacant, step - _LOOKAHEAD)
                    if vacant < step:
                        code[vacant, 5] = slot
                        vacant += 1
                touched[slot] = step
    return 0

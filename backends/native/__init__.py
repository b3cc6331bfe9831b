"""From a circuit to machine code: lowering, scheduling, emission and the disk cache."""

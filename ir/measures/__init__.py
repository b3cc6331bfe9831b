"""Figures of a circuit's scalar graph, by formula: nothing here unrolls a loop or a tensor."""

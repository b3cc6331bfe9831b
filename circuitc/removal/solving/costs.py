"""What the pieces of work cost, in entries read from memory. These only decide when a cache is built."""

from circuitc.removal.solving.rows import Rows

_FLOPS_PER_ENTRY = 12  # BLAS does about this many multiply-adds in the time of one
_SPARSE_PENALTY = 4
_ENTRIES_PER_SCORE = 20
_OVERHEAD = 1 << 19  # of Python, for each pass
REVISION = 64 * _OVERHEAD  # so that the Hessians of a small table are not mended for ever


def sweep(rows: Rows) -> float:
    products = rows.entries * (1 + rows.heads / 4) * (_SPARSE_PENALTY if rows.sparse else 1)
    return products + _ENTRIES_PER_SCORE * rows.capacity * rows.heads + _OVERHEAD


def multiplications(count: float) -> float:
    return count / _FLOPS_PER_ENTRY


def outer_product(rows: Rows, width: int) -> float:
    """Adding one row to a matrix of this width, in the quicker way."""
    dense = dense_outer_product(width)
    return min(dense, sparse_outer_product(rows.entries / rows.count)) if rows.sparse else dense


def dense_outer_product(width: int) -> float:
    return multiplications(width**2 / 2) + width


def sparse_outer_product(entries: float) -> float:
    return 2 * _SPARSE_PENALTY * entries**2 + 1


def inverse(width: int) -> float:
    return multiplications(width**3)

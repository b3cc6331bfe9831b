"""Features for a table's cells, with nothing fitted on the rows."""

from circuitc.removal.encoding.features import Encoding

__all__ = ["Encoding"]  # as pickles name it

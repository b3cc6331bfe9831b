"""Tables as people save them: CSV, JSON lines, xlsx, Parquet and more. They need the `tables` extra."""

from circuitc.tables.reading import read_table
from circuitc.tables.table import Table

__all__ = ["Table", "read_table"]

"""Tables as people save them: CSV, TSV, xlsx, Parquet and NPZ. Reading one needs the `tables` extra."""

from circuitc.tables.reading import read_table
from circuitc.tables.table import Table

__all__ = ["Table", "read_table"]

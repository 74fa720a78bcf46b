"""Reading and writing tables as people save them."""

from tabtta.io.tables.convert import Converter
from tabtta.io.tables.opening import list_tables, open_table
from tabtta.io.tables.source import Chunk, TableFile
from tabtta.io.tables.spec import ColumnSpec

__all__ = ["Chunk", "ColumnSpec", "Converter", "TableFile", "list_tables", "open_table"]

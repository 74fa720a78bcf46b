"""Reading and writing tables as people save them."""

from tabtta.cli.tables.convert import Converter
from tabtta.cli.tables.opening import list_tables, open_table
from tabtta.cli.tables.source import Chunk, TableFile
from tabtta.cli.tables.want import ColumnSpec

__all__ = ["Chunk", "ColumnSpec", "Converter", "TableFile", "list_tables", "open_table"]

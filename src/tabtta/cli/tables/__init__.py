"""Reading and writing tables as people save them."""

from tabtta.cli.tables.convert import Converter
from tabtta.cli.tables.opening import list_tables, open_table
from tabtta.cli.tables.source import Chunk, Source
from tabtta.cli.tables.want import Want

__all__ = ["Chunk", "Converter", "Source", "Want", "list_tables", "open_table"]

from .cells import CellColumn as CellColumn
from .headers import Header as Header
from .options import FileOptions as FileOptions
from .sheet import NonDataRow as NonDataRow
from .sheet import Sheet as Sheet
from .table import read_table as read_table
from .text import Lexicon as Lexicon

from .audit import Audit as Audit
from .dataset import Dataset as Dataset
from .dataset import load_dataset as load_dataset
from .dataset import load_yeh as load_yeh
from .options import ReadOptions as ReadOptions
from .schema import Column as Column
from .schema import Schema as Schema
from .schema import Target as Target

DEFAULT_AGE_DAYS: int
ENTRAPPED_AIR: float

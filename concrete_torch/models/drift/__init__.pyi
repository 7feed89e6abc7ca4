from .history import LevelHistory as LevelHistory
from .times import RowTimes as RowTimes

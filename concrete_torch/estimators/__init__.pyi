from .assembled import AssembledRegressor as AssembledRegressor
from .base import ScaledRegressor as ScaledRegressor
from .base import TableRegressor as TableRegressor
from .strength import ProcessRegressor as ProcessRegressor
from .strength import StrengthRegressor as StrengthRegressor

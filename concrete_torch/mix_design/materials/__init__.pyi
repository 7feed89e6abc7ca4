from .catalog import Material as Material
from .catalog import MaterialCatalog as MaterialCatalog
from .catalog import MaterialProperty as MaterialProperty
from .contents import ContentConverter as ContentConverter
from .contents import MassExpression as MassExpression
from .mass_balance import MassBalance as MassBalance

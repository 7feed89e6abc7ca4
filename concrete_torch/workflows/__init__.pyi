from .settings import AuditSettings as AuditSettings
from .settings import ExportSettings as ExportSettings
from .settings import PredictSettings as PredictSettings
from .settings import RunSettings as RunSettings

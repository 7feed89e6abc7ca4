from .distilled_model import DistilledModel as DistilledModel
from .distilled_model import distill_model as distill_model
from .domain import DistilledDomain as DistilledDomain
from .domain import distill_domain as distill_domain
from .ensemble import DistilledEnsemble as DistilledEnsemble
from .ensemble import distill_ensemble as distill_ensemble
from .forecast import DistilledForecast as DistilledForecast
from .forecast import distill_forecast as distill_forecast

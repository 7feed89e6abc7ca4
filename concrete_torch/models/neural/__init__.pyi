from .fitting import NetworkConfig as NetworkConfig
from .fitting import NetworkFitResult as NetworkFitResult
from .fitting import fit_networks as fit_networks
from .fitting import fit_residual_networks as fit_residual_networks

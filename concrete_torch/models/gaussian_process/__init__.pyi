from .fitting import fit_gaussian_process as fit_gaussian_process
from .inference import CrossValidationResult as CrossValidationResult
from .inference import ExactInference as ExactInference
from .inference import cross_validate_noise_variances as cross_validate_noise_variances
from .model import GaussianProcess as GaussianProcess

"""The registry of optimisers by name."""

from pkgutil import resolve_name

from concrete_torch.errors import InputError, require_choice
from concrete_torch.optimizers.base import Algorithm
from concrete_torch.optimizers.cmaes import CovarianceMatrixAdaptation
from concrete_torch.optimizers.cmrsa import CircleMapReptileSearch
from concrete_torch.optimizers.de import DifferentialEvolution
from concrete_torch.optimizers.ga import GeneticAlgorithm
from concrete_torch.optimizers.goa import GrasshopperOptimization
from concrete_torch.optimizers.gwo import GreyWolfOptimizer
from concrete_torch.optimizers.hyperparameters import OptimizerParams, create_params
from concrete_torch.optimizers.pso import ParticleSwarm
from concrete_torch.optimizers.random_search import RandomSearch
from concrete_torch.optimizers.rsa import ReptileSearch
from concrete_torch.optimizers.snes import SeparableNES
from concrete_torch.optimizers.soa import SeagullOptimization
from concrete_torch.optimizers.ssa import SalpSwarm

ALGORITHMS: dict[str, type[Algorithm]] = {
    "ga": GeneticAlgorithm,
    "ssa": SalpSwarm,
    "goa": GrasshopperOptimization,
    "cmrsa": CircleMapReptileSearch,
    "rsa": ReptileSearch,
    "soa": SeagullOptimization,
    "pso": ParticleSwarm,
    "gwo": GreyWolfOptimizer,
    "de": DifferentialEvolution,
    "snes": SeparableNES,
    "cmaes": CovarianceMatrixAdaptation,
    "random": RandomSearch,
}

# A name in ALGORITHMS, or a user-defined subclass.
Optimizer = str | type[Algorithm]


def get_algorithm(optimizer: Optimizer) -> type[Algorithm]:
    """Look up an optimiser's class. Nothing is imported, so a name from a file is safe.

    Args:
        optimizer: A name in `ALGORITHMS`, or a subclass of `Algorithm`.

    Returns:
        The class.

    Raises:
        InputError: `optimizer` is neither.
    """
    if isinstance(optimizer, type) and issubclass(optimizer, Algorithm):
        return optimizer
    if isinstance(optimizer, Algorithm):
        raise InputError(f"optimizer takes the class {type(optimizer).__name__}, not an instance.")
    require_choice("optimizer", optimizer, ALGORITHMS)
    return ALGORITHMS[optimizer]


def resolve_params(
    optimizer: Optimizer, overrides: OptimizerParams | None = None
) -> Algorithm.Params:
    """Validate an optimiser's hyperparameters.

    Args:
        optimizer: A name in `ALGORITHMS`, or a subclass of `Algorithm`.
        overrides: The values that replace the defaults.

    Returns:
        An instance of the algorithm's `Params`.

    Raises:
        InputError: The algorithm has no such hyperparameter, or a value is invalid.
    """
    params_class = get_algorithm(optimizer).Params
    return create_params(params_class, overrides or {}, get_optimizer_name(optimizer))


def get_optimizer_name(optimizer: Optimizer) -> str:
    """Get an optimiser's label for tables and figures.

    Args:
        optimizer: A name, a dotted path or a class.

    Returns:
        The name, or the class's name.
    """
    return optimizer.rpartition(".")[2] if isinstance(optimizer, str) else optimizer.__name__


def import_algorithm(path: str) -> None:
    """Import `module.Class`, and register it under that path.

    Args:
        path: The class's dotted path. Importing runs the module's code, so the path must come
            from the user and never from a run directory.

    Raises:
        InputError: The import fails, or the object is not a subclass of `Algorithm`.
    """
    try:
        algorithm = resolve_name(":".join(path.rsplit(".", 1)))
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(f"The optimizer '{path}' cannot be imported: {error}.") from error
    if not (isinstance(algorithm, type) and issubclass(algorithm, Algorithm)):
        raise InputError(f"'{path}' is not a subclass of concrete_torch.optimizers.Algorithm.")
    ALGORITHMS[path] = algorithm

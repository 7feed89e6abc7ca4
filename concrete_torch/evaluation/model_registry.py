"""The models that `compare` can select by key, and their configuration under a protocol."""

from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Any

from concrete_torch.data.schema import Schema
from concrete_torch.errors import InputError, require_at_least, require_choice
from concrete_torch.estimators.base import TableRegressor
from concrete_torch.estimators.external import BOOSTERS, import_regressor
from concrete_torch.estimators.hybrids import ArchitectureSearchRegressor, WeightSearchRegressor
from concrete_torch.estimators.laws import EQUATIONS, LawRegressor, supports_laws
from concrete_torch.estimators.linear import LinearFormulaRegressor, supports_published_formula
from concrete_torch.estimators.m5p import M5PRegressor
from concrete_torch.estimators.sized import ELMRegressor, PlainANNRegressor
from concrete_torch.estimators.strength import ProcessRegressor, StrengthRegressor
from concrete_torch.estimators.trees import TreeEnsembleRegressor
from concrete_torch.estimators.tuned import TunedForestRegressor, TunedSVRRegressor
from concrete_torch.evaluation.cross_validation import ModelEntry
from concrete_torch.evaluation.experiments import ExperimentSettings, ModelSelection
from concrete_torch.models.ensemble.settings import SEARCH_DEFAULTS, OptimizerSettings
from concrete_torch.networks.architecture_search import EXHAUSTIVE
from concrete_torch.optimizers import count_generations, get_algorithm, resolve_params

# The label of each optimised model, and of its control: the same model with random search.
RANDOM_SEARCH_CONTROLS = {
    "ANN-GA": "ANN-random",
    "ANN-SSA": "ANN-random",
    "ANN-GOA": "ANN-random",
    "CMRSA-ANN": "Random-ANN",
    "CMRSA-ANN + LM": "Random-ANN + LM",
    "SOA-SVM": "Random-SVM",
    "SOA-RF": "Random-RF",
    "GA formula": "Random formula",
}
_PUBLISHED_FORMULAS = ("linear_printed", "linear_corrected")


def create_model_entries(
    selection: ModelSelection, schema: Schema, follows_paper: bool, device: str, seed: int
) -> list[ModelEntry]:
    """Create the unfitted models of a comparison, in the order of `selection.models`.

    A model that needs inputs which `schema` lacks, such as Abrams' law, is omitted.

    Args:
        selection: The models, their budgets and their parameters. A class that it names is
            imported.
        schema: The table's columns.
        follows_paper: Whether sizes and populations are selected by training error.
        device: The device of each model that has that parameter.
        seed: The `random_state` of each model that has that parameter.

    Raises:
        InputError: If a model, a budget or a parameter is invalid, or no model applies.
    """
    registry = _build_registry(selection.experiment, follows_paper)
    is_applicable = dict.fromkeys(_PUBLISHED_FORMULAS, supports_published_formula(schema))
    is_applicable |= dict.fromkeys(EQUATIONS, supports_laws(schema))
    # `params` refers to a class by its last name.
    short_names = {key: key.rpartition(".")[2] for key in selection.models}
    for name, params in selection.params.items():
        require_choice("Each model in params", name, list(short_names.values()))
        if not isinstance(params, dict):
            raise InputError(f"params takes params.MODEL.SETTING=VALUE; got '{name}={params}'.")
    entries = []
    for key, name in short_names.items():
        params = selection.params.get(name, {})
        if "." in key or key in BOOSTERS:
            is_unique = list(short_names.values()).count(name) == 1
            label, import_path = BOOSTERS.get(key, (name if is_unique else key, key))
            estimator = import_regressor(import_path, params, device, seed)
            entries.append(ModelEntry(key, label, estimator))
            continue
        require_choice("Each of models that is no class's full name", key, [*registry, *BOOSTERS])
        if is_applicable.get(key, True):
            estimator = registry[key].estimator
            parameter_names = estimator.get_params()
            for parameter_name in params:
                require_choice(f"Each setting in params.{key}", parameter_name, parameter_names)
            common = {"device": device, "random_state": seed}
            estimator.set_params(**{k: common[k] for k in common if k in parameter_names} | params)
            entries.append(registry[key])
    if not entries:
        raise InputError(
            f"None of models={selection.models} applies to this table. Select other models."
        )
    _apply_optimizer_settings(entries, selection.optimizer)
    return entries


def _apply_optimizer_settings(entries: list[ModelEntry], settings: dict[str, Any]) -> None:
    """Set each of `settings` on the estimators that read it, unless `params` has set it there."""
    valid_names = set()
    for estimator in (entry.estimator for entry in entries):
        parameters = estimator.get_params()
        if "optimizer_params" not in parameters or parameters["optimizer"] == EXHAUSTIVE:
            continue
        optimizer = parameters["optimizer"] or OptimizerSettings.name
        names = [field.name for field in fields(get_algorithm(optimizer).Params)]
        valid_names |= {*names, "timeout"}
        values = {name: settings[name] for name in names if name in settings}
        values |= parameters["optimizer_params"] or {}
        resolve_params(optimizer, values)
        timeout = (
            settings.get("timeout") if parameters["timeout"] is None else parameters["timeout"]
        )
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise InputError(f"timeout must be a positive number of seconds; got {timeout!r}.")
        estimator.set_params(optimizer_params=values or None, timeout=timeout)
    for name in sorted(settings.keys() - valid_names):
        raise InputError(
            f"There is no setting 'optimizer.{name}' for these models, whose optimisers read: "
            f"{', '.join(sorted(valid_names)) or 'nothing'}. Budgets are under experiment."
        )


def _count_iterations(optimizer: str, generation_count: int) -> int:
    """Return the `iterations` at which `optimizer` evaluates `generation_count` populations.

    Only some optimisers count the initial population as an iteration.
    """
    return max(1, generation_count - count_generations(optimizer, 0))


def _build_registry(experiment: ExperimentSettings, follows_paper: bool) -> dict[str, ModelEntry]:
    """Return every built-in model by key. A model and its control get equal evaluations."""
    for name, budget in experiment.get_budgets().items():
        for key, value in asdict(budget).items():
            require_at_least(f"experiment.{name}.{key}", value, 2 if key == "folds" else 1)
    architectures, weights, tuning = experiment.architectures, experiment.weights, experiment.tuning
    paper_populations = experiment.paper_populations if follows_paper else None
    size_selection = "training" if follows_paper else "held_out"
    architecture_cost = (architectures.population * architectures.iterations) ** 0.5 / 4

    def create_architecture_search(optimizer: str) -> TableRegressor:
        return ArchitectureSearchRegressor(
            optimizer,
            architectures.population,
            _count_iterations(optimizer, architectures.iterations),
            architectures.folds,
            architectures.epochs,
        )

    def create_weight_search(optimizer: str, refine: bool) -> TableRegressor:
        populations = tuple(paper_populations or [weights.population])
        iterations = _count_iterations(optimizer, count_generations("cmrsa", weights.iterations))
        return WeightSearchRegressor(optimizer, populations, iterations, refine=refine)

    def create_tuned_model(
        estimator_class: Callable[..., TableRegressor], optimizer: str
    ) -> TableRegressor:
        populations = tuple(paper_populations or [tuning.population])
        return estimator_class(optimizer, populations, tuning.iterations, tuning.folds)

    def create_formula_search(optimizer: str) -> TableRegressor:
        generation_count = count_generations("ga", SEARCH_DEFAULTS["formula"]["iterations"])
        iterations = _count_iterations(optimizer, generation_count)
        return StrengthRegressor(optimizer, search="formula", iterations=iterations)

    # The label, the estimator, and the relative cost of a fit for the progress bar.
    models = {
        "networks": ("Networks", StrengthRegressor(model="networks"), 1.5),
        "blend": ("Blend", StrengthRegressor(model="blend"), 2.0),
        "gaussian_process": ("Gaussian process", ProcessRegressor(), 0.2),
        "ann_ga": ("ANN-GA", create_architecture_search("ga"), architecture_cost),
        "ann_ssa": ("ANN-SSA", create_architecture_search("ssa"), architecture_cost),
        "ann_goa": ("ANN-GOA", create_architecture_search("goa"), architecture_cost),
        "ann_random": ("ANN-random", create_architecture_search("random"), architecture_cost),
        "m5p": ("M5P tree", M5PRegressor(), 0.1),
        "cmrsa_ann": ("CMRSA-ANN", create_weight_search("cmrsa", refine=False), 0.3),
        "cmrsa_ann_lm": ("CMRSA-ANN + LM", create_weight_search("cmrsa", refine=True), 0.1),
        "random_ann": ("Random-ANN", create_weight_search("random", refine=False), 0.3),
        "random_ann_lm": ("Random-ANN + LM", create_weight_search("random", refine=True), 0.1),
        "ann": ("ANN", PlainANNRegressor(selection=size_selection), 1.0),
        "soa_svm": ("SOA-SVM", create_tuned_model(TunedSVRRegressor, "soa"), 3.0),
        "random_svm": ("Random-SVM", create_tuned_model(TunedSVRRegressor, "random"), 3.0),
        "soa_rf": ("SOA-RF", create_tuned_model(TunedForestRegressor, "soa"), 3.0),
        "random_rf": ("Random-RF", create_tuned_model(TunedForestRegressor, "random"), 0.5),
        "elm": ("ELM", ELMRegressor(selection=size_selection), 0.2),
        "linear": ("Linear, refitted", LinearFormulaRegressor(), 0.05),
        "linear_printed": ("Linear, as printed", LinearFormulaRegressor("printed"), 0.05),
        "linear_corrected": ("Linear, sign corrected", LinearFormulaRegressor("corrected"), 0.05),
        "gradient_boosting": ("Gradient boosting", TreeEnsembleRegressor("gradient_boosting"), 0.3),
        "extra_trees": ("Extra trees", TreeEnsembleRegressor("extra_trees"), 0.3),
        "formula": ("GA formula", create_formula_search("ga"), 0.7),
        "random_formula": ("Random formula", create_formula_search("random"), 0.7),
        "abrams": ("Abrams' law", LawRegressor("abrams"), 0.05),
        "bolomey": ("Bolomey's law", LawRegressor("bolomey"), 0.05),
    }
    return {key: ModelEntry(key, *model) for key, model in models.items()}

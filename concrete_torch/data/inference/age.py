"""Evidence for the age column and its unit."""

from collections.abc import Mapping

import pandas as pd

from concrete_torch.data.column_names import describes_material, quote_names, rank_age_name
from concrete_torch.data.columns import ColumnMetadata, Source, is_condition
from concrete_torch.data.inference.evidence import EvidenceLog
from concrete_torch.data.inference.questions import Ask, Question, Topic, raise_question
from concrete_torch.data.units import find_unparsed_brackets, get_base_factor, get_unit_kind

# In days: the ages of a table with one age, and all standard test ages.
_SINGLE_AGES = (7, 14, 28, 56, 90, 91, 180, 365)
_TEST_AGES = (*_SINGLE_AGES, 1, 2, 3, 4, 5, 21, 42, 60, 84, 100, 112, 120, 270, 360)
_MIN_STANDARD_FRACTION = 0.8


def collect_age(frame: pd.DataFrame, log: EvidenceLog, user_units: Mapping[str, str]) -> None:
    """Add to `log` which column of `frame` is the age, and its unit unless in `user_units`."""
    columns = log.resolve_candidates()
    name = next((name for name, column in columns.items() if column.role == "age"), None)
    if name is None and "age" not in log.reserved_roles:
        candidates = {n: c for n, c in columns.items() if not (c.role or log.has_user_role(n))}
        name = _select_age(frame, candidates, log)
    if name is not None:
        unit = user_units.get(name) or user_units.get("age")
        source = Source.SETTING if unit else Source.VALUES
        unit = unit or infer_age_unit(columns[name], frame[name], log.questions.append)
        log.add(name, source, unit=unit)


def infer_age_unit(
    metadata: ColumnMetadata, ages: "pd.Series[float]", ask: Ask = raise_question
) -> str:
    """Return the unit in `metadata`, or days; `ask` if the header or `ages` contradict days."""
    if metadata.unit is not None and get_unit_kind(metadata.unit) == "time":
        return metadata.unit
    ages = ages[ages > 0]
    unparsed = metadata.unit or next(iter(find_unparsed_brackets(metadata.name)), None)
    is_hours = ages.nunique() > 1 and (ages % 24 == 0).all() and (ages % 30 != 0).any()
    if ages.isin([7, 28]).any() or not (unparsed or is_hours):
        return "days"
    cause = f"'{unparsed}' is not a known unit of time" if unparsed else "it looks like hours"
    message = (
        f"The unit of the age '{metadata.name}' is unclear: {cause}. Give it with "
        f"data.units.age={'UNIT, such as days or months' if unparsed else 'hours, or days'}."
    )
    ask(Question(Topic.UNIT, (metadata.name,), message))
    return "hours" if is_hours else "days"


def infer_constant_age(metadata: ColumnMetadata, value: float) -> float | None:
    """Return the age in days, if the constant column `metadata` with `value` can be the age."""
    if _has_age_unit(metadata):
        return value * get_base_factor(metadata.unit)
    is_other = metadata.unit or is_condition(metadata) or describes_material(metadata.name)
    return value if value in _SINGLE_AGES and not is_other else None


def has_standard_ages(values: "pd.Series[float]") -> bool:
    """Return whether `values` are mostly standard test ages in days, including 28."""
    values = values.dropna()
    is_standard = values.isin(_TEST_AGES).mean() >= _MIN_STANDARD_FRACTION
    # Without 28, small integers may be a count or a dose, and 60, 90, 120 a temperature.
    return bool(is_standard and (values == 28).any() and values.nunique() > 1)


def _select_age(
    frame: pd.DataFrame, candidates: Mapping[str, ColumnMetadata], log: EvidenceLog
) -> str | None:
    """Rank by: an explicit name, standard ages, a vague name such as "Time", a unit of days."""
    scores = {
        name: (
            rank_age_name(name) == 2,
            has_standard_ages(frame[name]),
            rank_age_name(name) > 0,
            _has_age_unit(column),
        )
        for name, column in candidates.items()
    }
    best_score = max(scores.values(), default=())
    if not any(best_score):
        return None
    names = [name for name in candidates if scores[name] == best_score]
    if len({pd.factorize(frame[name])[0].tobytes() for name in names}) > 1:
        message = (
            f"The age may be any of {quote_names(names)}. Give data.roles.age=NAME, or "
            "data.roles.age=none if there is no age."
        )
        log.questions.append(Question(Topic.ROLE, tuple(names), message))
    log.add_input(names[0], Source.NAME if any(best_score[2:]) else Source.VALUES, "age")
    return names[0]


def _has_age_unit(metadata: ColumnMetadata) -> bool:
    """Hours and minutes are excluded: they are more often a mixing or steaming time."""
    is_long = get_unit_kind(metadata.unit) == "time" and get_base_factor(metadata.unit) >= 1
    return is_long and not is_condition(metadata)

"""Screening the columns that nothing shows to be known before casting.

The target never makes a column an input. It only decides between leaving the column out and
asking the user, so no held-out row selects a model's inputs.
"""

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from concrete_torch.arrays import Floats, Integers
from concrete_torch.data.column_names import quote_names
from concrete_torch.data.columns import ColumnKind, Source
from concrete_torch.data.features import Encoder
from concrete_torch.data.grouping.composition import has_complete_composition
from concrete_torch.data.grouping.mixes import factorize_labels, find_mixes
from concrete_torch.data.inference.evidence import USER_SOURCES, EvidenceLog
from concrete_torch.data.inference.names import has_integer_codes
from concrete_torch.data.inference.questions import Question, Topic
from concrete_torch.data.inference.schema_builder import build_schema
from concrete_torch.data.inference.targets import is_proportional
from concrete_torch.data.schema import Target

_MAX_ROWS = 4000
# A column is relevant if its F-test reaches this p-value and its partial correlation this size.
_SIGNIFICANCE, _MIN_CORRELATION = 0.02, 0.1
_MIN_DEGREES_OF_FREEDOM = 4
# A column with more levels is continuous, as a measurement is.
_MAX_DESIGN_LEVELS = 20
_MAX_ONE_HOT_LEVELS = 6
# Correlations with the target that suggest a test result. The first two, partial and marginal,
# overrule a name; the third sets the proposal for a column that is questioned anyway.
_LEAK_CORRELATION, _SUSPECT_CORRELATION, _RESULT_CORRELATION = 0.95, 0.8, 0.45
# Strengths of one mix at two ages are within this factor.
_MAX_AGE_RATIO = 4.0
# The minimum median and the maximum of ordinary compressive strengths, in MPa and in psi.
_STRENGTH_RANGES = ((5, 150), (1500, 20_000))


def collect_target_copies(frame: pd.DataFrame, target: Floats, log: EvidenceLog) -> None:
    """Add to `log` the columns of `frame` that are `target` in another unit."""
    for name, column in log.resolve_candidates().items():
        if column.role != "category" and is_proportional(frame[name].to_numpy(), target):
            log.add(name, Source.TARGET_COPY, ColumnKind.RESULT)


def collect_relevance(frame: pd.DataFrame, target: Floats, log: EvidenceLog) -> None:
    """Leave out the unrecognised columns of `frame` if none affects `target`, or else ask.

    A column that only a word in its name supports is also questioned if it behaves like a result.
    """
    columns = log.resolve_candidates()
    unknown = [name for name, column in columns.items() if column.kind == ColumnKind.UNKNOWN]
    weak = [
        name
        for name, column in columns.items()
        if column.source in (Source.CONTEXT, Source.UNIT)
        and _is_continuous(frame[name], _MAX_ONE_HOT_LEVELS)
        and not log.has_source(name, *USER_SOURCES)
    ]
    if not unknown + weak:
        return
    frame = frame[list(columns)]
    schema = build_schema(frame, columns, Target(""))
    values = schema.to_values(frame)
    mixes = find_mixes(values, schema)
    keys = np.random.default_rng(0).random(mixes.max() + 1)[mixes]
    rows = np.sort(np.argsort(keys, kind="stable")[:_MAX_ROWS])
    confirmed = np.where(np.isin(schema.names, unknown + weak), 0, values[rows])
    terms = Encoder.fit_derived(confirmed, schema)(confirmed)
    terms, row_mixes = np.column_stack((terms, terms**2)), factorize_labels(mixes[rows])
    # If no recognised content varies, some other column must explain the target.
    has_varying_contents = any(
        column.role != "age" and frame[name].nunique() > 1
        for name, column in columns.items()
        if column.source != Source.CONTEXT and name not in unknown + weak
    )
    is_complete = has_complete_composition(list(columns.values()))
    log_target, relevant, likely_results = _transform_to_log(target[rows]), [], []
    for name in unknown + weak:
        column = values[rows, schema.names.index(name)]
        basis = _build_basis(column, columns[name].role)
        partial, is_relevant = _test_column(basis, log_target, terms, row_mixes)
        correlation = 0.0
        if _is_continuous(frame[name], min(_MAX_DESIGN_LEVELS, 0.8 * mixes.max())):
            correlation = _compute_rank_correlation(column, target[rows], row_mixes)
        if name in weak:
            is_suspect = partial >= _LEAK_CORRELATION or correlation >= _SUSPECT_CORRELATION
            is_relevant = bool(correlation) and has_varying_contents and is_suspect
        if is_relevant:
            relevant.append(name)
        threshold = _RESULT_CORRELATION if is_complete else _SUSPECT_CORRELATION
        if correlation and max(correlation, partial) >= threshold:
            likely_results.append(name)
    # If the composition is not recognised, the unrecognised columns probably hold it.
    if sum(c.role is None for c in columns.values()) >= len(columns) / 2 and not is_complete:
        relevant += unknown
    # Every unrecognised column joins the question, so that one answer is enough.
    questioned = list(dict.fromkeys(relevant + unknown)) if relevant else []
    for name in unknown:
        log.add(name, Source.NO_EFFECT, ColumnKind.UNUSED)
    for name in questioned:
        is_ignored = name in likely_results or (is_complete and name not in relevant)
        kind = ColumnKind.UNUSED if is_ignored else ColumnKind.INPUT
        role = "category" if has_integer_codes(frame[name]) else None
        log.add(name, Source.UNCONFIRMED, kind, role)
    _ask_about_columns(questioned, log)


def collect_generic_inputs(frame: pd.DataFrame, target: Floats, log: EvidenceLog) -> None:
    """Make every column of `frame` an input, for a table that is not about concrete.

    If `target` could be a strength under an unrecognised name, a correlated column of similar
    magnitude is questioned, since it may be the same test at another age.
    """
    columns = log.resolve_candidates()
    may_be_strength = target.min() >= 0 and any(
        low <= np.median(target) and target.max() <= high for low, high in _STRENGTH_RANGES
    )
    questioned = []
    for name in (name for name, column in columns.items() if column.kind == ColumnKind.UNKNOWN):
        if (
            may_be_strength
            and columns[name].role != "category"
            and 1 / _MAX_AGE_RATIO < frame[name].median() / np.median(target) < _MAX_AGE_RATIO
            and _compute_rank_correlation(frame[name].to_numpy(), target) >= _RESULT_CORRELATION
        ):
            questioned.append(name)
        log.add_input(name, Source.UNCONFIRMED if name in questioned else Source.DEFAULT)
    _ask_about_columns(questioned, log)


def _ask_about_columns(names: list[str], log: EvidenceLog) -> None:
    if names:
        message = (
            f"Nothing shows whether {quote_names(names)} {'are' if names[1:] else 'is'} known "
            "before the test, and the model may depend on the answer. Leave a test result out with "
            f'"data.ignore=[{names[0]}]". Keep an input with "data.roles.input=[{names[0]}]", or '
            f'with its role, as in "data.roles.condition={names[0]}".'
        )
        log.questions.append(Question(Topic.ROLE, tuple(names), message))


def _test_column(
    basis: Floats, target: Floats, terms: Floats, mixes: Integers
) -> tuple[float, bool]:
    """Return the partial correlation of `basis`, [rows, k], and whether it may be relevant.

    `target` is regressed on `terms`, which encode the confirmed inputs.
    Rows of one mix are not independent. A column that varies mostly within mixes is tested on
    deviations from the mix means, and any other on the mix means. A column that the table
    is too small to test counts as relevant.
    """
    table = pd.DataFrame(np.column_stack((target, basis, terms)))
    means = table.groupby(mixes).mean().to_numpy()
    deviations, width = table.to_numpy() - means[mixes], 1 + basis.shape[1]
    is_within = deviations[:, 1:width].var(0).sum() > 0.25 * basis.var(0).sum()
    data = deviations if is_within else means - means.mean(0)
    tested_columns, terms = data[:, :width], data[:, width:]
    if len(data) < 3 * terms.shape[1]:
        terms = terms[:, : terms.shape[1] // 2]  # without the squares
    coefficients, _, term_count, _ = np.linalg.lstsq(terms, tested_columns, rcond=1e-8)
    residuals = tested_columns - terms @ coefficients
    if residuals[:, 1:].var() <= 1e-3 * tested_columns[:, 1:].var() or not residuals[:, 0].any():
        # It is collinear: within mixes it restates the age, and between them it is untestable.
        return 0.0, not is_within
    slopes, _, rank, _ = np.linalg.lstsq(residuals[:, 1:], residuals[:, 0], rcond=1e-8)
    freedom = len(data) - (len(means) if is_within else 1) - term_count - rank
    if freedom < _MIN_DEGREES_OF_FREEDOM:
        return 0.0, True
    r_squared = min(1 - 1e-12, (residuals[:, 1:] @ slopes).var() / residuals[:, 0].var())
    p_value = fdtrc(rank, freedom, r_squared / (1 - r_squared) * freedom / rank)
    is_relevant = p_value < _SIGNIFICANCE and r_squared >= _MIN_CORRELATION**2
    return float(r_squared**0.5) if is_relevant else 0.0, bool(is_relevant)


def _is_continuous(values: "pd.Series[float]", max_levels: float) -> bool:
    """Detect more than `max_levels` numbers, other than a dose that is zero in control mixes."""
    is_numeric = pd.api.types.is_numeric_dtype(values)
    return bool(is_numeric and values.nunique() > max_levels and (values == 0).mean() < 0.05)


def _compute_rank_correlation(
    values: Floats, target: Floats, groups: Integers | None = None
) -> float:
    """Return the absolute Spearman correlation by row or, if it is larger, by mean of `groups`."""
    pairs = pd.DataFrame({"values": values, "target": target})
    tables = [pairs.head(_MAX_ROWS)]
    if groups is not None and groups.max() >= 2 * _MIN_DEGREES_OF_FREEDOM:
        tables.append(pairs.groupby(groups).mean())
    return max(float(np.nan_to_num(abs(t.corr("spearman").to_numpy()[0, 1]))) for t in tables)


def _transform_to_log(values: Floats) -> Floats:
    """A result is often a multiple of the target, which a logarithm makes additive."""
    values = -values if np.nanmax(values) <= 0 else values
    return np.log(values + 1e-3 * np.nanmean(values)) if np.nanmin(values) >= 0 else values


def _build_basis(values: Floats, role: str | None) -> Floats:
    """Return indicators of the levels, or the standardised log, rank and missingness."""
    levels = factorize_labels(values)
    if role == "category" or levels.max() < _MAX_ONE_HOT_LEVELS:
        return np.eye(levels.max() + 1)[levels]
    basis = pd.DataFrame({"log": _transform_to_log(values), "rank": pd.Series(values).rank()})
    return np.column_stack((((basis - basis.mean()) / basis.std()).fillna(0), np.isnan(values)))

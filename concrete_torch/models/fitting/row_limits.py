"""The limits on rows that bound the time and memory of a fit on a large table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RowLimits:
    """The maximum number of training rows for each step of a fit. Larger tables are subsampled.

    Attributes:
        max_weight_search_rows: For a weight search that Levenberg-Marquardt (LM) then refines.
        max_lm_rows: For that refinement.
        max_ranking_rows: For ranking architectures.
        max_gaussian_process_rows: For the Gaussian process.
        max_likelihood_block_rows: For each block of the likelihood that tunes its hyperparameters.
        max_rows_with_gaussian_process: Above this, a blend omits the Gaussian process, which would
            see under a tenth of the rows, get little weight and dominate the time.
        max_tuning_rows: For tuning a baseline's hyperparameters.
        max_reference_rows: For the rows that a model stores and measures distances to.
    """

    max_weight_search_rows: int = 4096
    max_lm_rows: int = 20_000
    max_ranking_rows: int = 2500
    max_gaussian_process_rows: int = 4500
    max_likelihood_block_rows: int = 256
    max_rows_with_gaussian_process: int = 50_000
    max_tuning_rows: int = 2000
    max_reference_rows: int = 5000

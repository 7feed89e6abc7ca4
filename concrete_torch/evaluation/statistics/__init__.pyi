from .paired_bootstrap import compute_paired_differences as compute_paired_differences
from .rank_tests import FriedmanResult as FriedmanResult
from .rank_tests import apply_holm_correction as apply_holm_correction
from .rank_tests import run_friedman_test as run_friedman_test
from .rank_tests import run_wilcoxon_tests as run_wilcoxon_tests
from .rmse_interval import compute_rmse_interval as compute_rmse_interval

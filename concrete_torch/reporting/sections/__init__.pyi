from .accuracy import build_metric_table as build_metric_table
from .summary import describe_rmse as describe_rmse

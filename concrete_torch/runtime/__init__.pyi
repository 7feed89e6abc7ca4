from .process import tune_process as tune_process

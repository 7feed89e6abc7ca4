from .description import describe_model as describe_model
from .description import restore_model as restore_model
from .model_file import read_model as read_model
from .model_file import write_model as write_model

from .description import ModelOrigin as ModelOrigin
from .description import describe_export as describe_export
from .description import describe_forecast as describe_forecast
from .page import describe_page as describe_page
from .page import write_page as write_page
from .python_module import write_python_module as write_python_module

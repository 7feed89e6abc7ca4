from .style import create_panel_grid as create_panel_grid
from .style import use_report_style as use_report_style

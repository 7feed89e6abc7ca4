from .labels import Labels as Labels
from .page import ReportPage as ReportPage
from .sweep_report import write_sweep_report as write_sweep_report

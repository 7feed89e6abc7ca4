from .batch_sheet import write_batch_sheets as write_batch_sheets
from .product_workbook import write_product_workbook as write_product_workbook
from .report import write_design_report as write_design_report
from .tables import build_exposure_table as build_exposure_table
from .tables import build_proposal_table as build_proposal_table
from .tables import build_reference_range_table as build_reference_range_table

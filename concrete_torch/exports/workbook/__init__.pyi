from .writer import write_workbook as write_workbook

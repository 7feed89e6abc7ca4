defaults:
  - audit_schema
  - shared/hydra
  - _self_

hydra:
  help:
    header: |
      Show how a table is read, and write its schema: each column's role, unit and missing cells.

        python -m concrete_torch.audit data.path=lab.xlsx out=schema.csv
        python -m concrete_torch.train data.path=lab.xlsx data.schema=schema.csv

      data.path=  the table, or a [list] of files; all of train's data.* settings apply
      out=        a .csv or .xlsx file (default: NAME-schema.csv here); overwrite=true replaces it

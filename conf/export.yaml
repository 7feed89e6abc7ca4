defaults:
  - export_schema
  - shared/hydra
  - _self_

hydra:
  help:
    header: |
      Write a model as an offline page, an Excel calculator, or a Python file with no dependencies.

        python -m concrete_torch.export run=runs/lab out=calculator.html
        python -m concrete_torch.export run=runs/lab out=calculator.xlsx
        python -m concrete_torch.export run=runs/lab out=model.py

      run=        a run directory or a model file
      out=        a .html, .xlsx or .py file; overwrite=true replaces it
      materials=  your carbon factors, specific gravities and roles, as for design

defaults:
  - predict_schema
  - shared/hydra
  - _self_

hydra:
  help:
    header: |
      Predict strength, with an interval, for each row of a file or for one mix.

        python -m concrete_torch.predict run=runs/lab data.path=new.csv out=predicted.csv
        python -m concrete_torch.predict run=runs/lab mix.cement=320 mix.water=175 ... mix.age=28
        python -m concrete_torch.predict run=runs/lab ... mix.age=28 early.age=7 early.strength=24 specified=35

      run=        a run directory or a model file
      data.path=  columns are matched by name, in any order and either unit system
      data.blank= texts or numbers that mean "not measured", such as [x,-1]
      data.units.NAME=, data.ignore=[a,b]   a column's unit; columns to ignore
      mix.NAME=   an input's value, by column name or role; with a file, it applies to every row
      early.strength=  the batch's result at an earlier age; with a file, the column that holds it
      early.age=  the age of that result, or a column of ages
      specified=  adds the probability that a test falls below this
      out=        a .csv or .xlsx file (default: NAME-predicted.csv here); overwrite=true replaces it
      level=      the interval's coverage
      nearest=3   also list that many training mixes for each row

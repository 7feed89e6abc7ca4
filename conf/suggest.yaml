defaults:
  - suggest_schema
  - shared/hydra
  - _self_

hydra:
  help:
    header: |
      Select the next round of trial batches: those with the highest expected saving in carbon or cost.

        python -m concrete_torch.suggest ranges=ranges.csv count=12 out=runs/round0
        python -m concrete_torch.suggest run=runs/lab strength=45 out=runs/round1
        python -m concrete_torch.suggest run=runs/lab "strength=[15,45]" "age=[1,28]" candidates=mixes.xlsx

      run=              a model of the results so far; without one, the trials cover the ranges or candidates
      strength=         the mean strength to reach, with no code margin, as 45, 45MPa or 6500psi
      age=              its age, in days or as 72h
      count=            the number of trials (default 6)
      ranges=           a table with the columns material, min and max
      candidates=       a table of mixes to select from, as they stand
      step=             how far a content may be from the nearest tested mix's, as a fraction of its
                        range (default 30%, or 60% with ranges=)
      pending=          batch sheets or tables of mixes that are cast but not tested; the rows without
                        a result in the run's own files count as well
      objective=        carbon | cost
      limits.NAME.min=, limits.NAME.max=, fixed.NAME=, materials=, exposure=, exposure_rules=,
      properties=, either=, least_dose.NAME=, air=, units=   as for design

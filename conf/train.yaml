defaults:
  - train_schema
  - data: yeh
  - optimizer: ssa
  - search: weights
  - shared/hydra
  - launcher: null
  - _self_

hydra:
  help:
    header: |
      Train a model of compressive strength, and score it on mixes that it has not seen.

        python -m concrete_torch.train                       Yeh's 1,030 tests
        python -m concrete_torch.train data.path=mixes.xlsx out=runs/lab
        python -m concrete_torch.train optimizer=goa search=architecture
        python -m concrete_torch.train -m optimizer=ga,ssa,goa,cmrsa seed=0,1,2
        python -m concrete_torch.train -m hydra/sweeper=optuna "optimizer.population=int(interval(20,150))"
        python -m concrete_torch.train resume=runs/lab       a run, or a whole sweep

      optimizer=   ga | ssa | goa | cmrsa | rsa | soa | pso | gwo | de | snes | cmaes | random |
                   exhaustive (architectures only), or your own Algorithm, as module.Class
      optimizer.population=, optimizer.iterations=   default 30 x 30 for weights, 20 x 20 for architectures
      optimizer.NAME=   a hyperparameter, such as optimizer.crossover_rate=0.6; --cfg job lists them
      optimizer.timeout=   the time limit of each search, in seconds
      search=      weights | architecture | formula (writes formula.txt and formula.tex; by default with ga,
                   30 x 400, and search.terms=10 at most)
      model=       blend (networks, a Gaussian process and trees) | networks
      prior=       the prior for a small table: auto (other laboratories) | none | a run on another table
      refine=false the population search alone, with no Levenberg-Marquardt
      split=       mix (whole mixes held out) | time (later periods, from a column of dates) |
                   row (single rows as in the papers, optimistic)
      manuscript=true   adds figures for print, tables for Word and LaTeX, and each row's Shapley values;
                   labels.NAME= renames a column, a model or an axis
      device=      auto (a GPU only for a workload that is large enough to benefit) | cpu | cuda
      workers=     with -m: the number of jobs at once (default: one for each core)
      job_reports=true   with -m: a report and TensorBoard events for each job too
      launcher=    with -m: local (joblib, also across GPUs) | slurm
      out=         the run directory (default: a new one under runs/); overwrite=true replaces a run

      data.path=       a CSV, TSV, xlsx, xls or ods file, or several as [a,b]; data.sheet= selects a sheet
      data.schema=     a schema file from concrete_torch.audit or an earlier run, with your corrections
      data.missing.NAME=   what a missing cell means: zero | median
      data.blank=[x,-1]   texts or numbers that mean "not measured"
      data.target=     the strength, or any other property, by name or number; data.unit=psi if it states none
      data.features=[a,b], data.ignore=[c]   choose the inputs
      data.roles.age=  a column's role, where its name does not identify it
      data.units.NAME= the unit of a column, of a role, or of all `contents`
      data.group=      a column whose groups are held out whole, as mixes are

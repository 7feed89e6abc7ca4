defaults:
  - design_schema
  - shared/hydra
  - _self_

hydra:
  help:
    header: |
      Propose the lowest-carbon mixes that meet a specification, for trial batches.

        python -m concrete_torch.design run=runs/lab strength=40 age=28 out=runs/lab-40
        python -m concrete_torch.design run=runs/lab strength=[25,40] age=[7,28] limits.water_binder.max=0.45
        python -m concrete_torch.design run=runs/lab strength=37 exposure=XD1 properties=[runs/slump] limits.slump.min=170
        python -m concrete_torch.design run=runs/lab products=range.xlsx units=us

      strength=         the specified strength, in the model's unit or as 40MPa or 5000psi
      age=              its age, in days or as 72h
      code=             aci | en; by default en with an EN exposure class, else aci.
                        none takes strength= as the mean, with no margin
      deviation=        the plant's standard deviation, from tests= tests
      limits.NAME.min=, limits.NAME.max=   NAME is an ingredient, binder, water_binder, water_cement,
                        paste, sand_ratio, replacement_share, admixture_share, recycled_share,
                        a binder's share such as slag_share, or a property such as slump
      properties=       runs that model other properties of the same ingredients
      exposure=         classes such as XC4, [XD1,XF1] or F2; specimen= is cube | cylinder, and
                        exposure_rules= a table of national rules
      widen=            how far a mix may exceed the reference ranges: 0 (the default), 50% or all
      either=           materials of which a mix may contain at most one, as in [slag,fly_ash]
      least_dose.NAME=  none of a material, or at least this much
      fixed.NAME=       an input that is no ingredient, a material's content, or 0 to exclude it
      today=            the current mix, to step from: a file, or a row number in the training table;
                        today.row= selects one of a file's mixes, and today.NAME= sets a content
      materials=        a table with the columns material, carbon, price, specific_gravity, role
                        (such as slag, pozzolan or filler) and water_fraction (of an admixture);
                        prices and carbon factors may have units, such as $$/ton, €/t or kg/t
      products=         a table with each product's name, strength, class, yearly volume and
                        today's contents, in place of strength=
      units=            si | us, for every result; by default the model's
      objective=        carbon | cost
      air=              the air content, as 0.02 or 2% (the default); more than that reduces the strength

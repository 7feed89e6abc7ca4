"""Mix design: the search for mixes that meet a specification with the lowest carbon or cost.

`build_design_problem` validates a `Specification` against a model. `find_design` then runs a pilot
search, estimates its selection bias, runs the main search, and selects distinct proposals.
`propose_mixes` does both. `build_mix_problem` builds the part that needs no strength requirement.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

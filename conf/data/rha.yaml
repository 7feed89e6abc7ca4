# Rice husk ash concrete, as in Li et al. 2023.
source: >-
  The 192 rows of Li et al. 2023 (doi:10.3390/ma16083135) are the article's supplementary file. The
  columns are Cement, RHA, Superplasticizer, Aggregate and Water in kg/m3; Age in days; and
  Compressive strength in MPa.

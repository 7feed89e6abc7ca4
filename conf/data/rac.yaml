# Recycled aggregate concrete, as in Kandiri et al. 2021.
source: >-
  The 234 rows of Kandiri et al. 2021 (doi:10.3390/app11020485) were not published as a file, and
  must be compiled from the article's references. The columns are OPC, CA, FA (fine aggregate) and
  Sand in kg/m3; the ratios W/C, CRA, FRA and SP/C; Age in days; and CS in MPa.
known_roles:
  fine_aggregate: [FA, Sand]

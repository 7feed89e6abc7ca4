"""The roles that a column can have."""

BINDERS = (
    "cement",
    "slag",
    "fly_ash",
    "silica_fume",
    "metakaolin",
    "rice_husk_ash",
    "pozzolan",
    "other_binder",
)
NATURAL_POZZOLANS = ("metakaolin", "rice_husk_ash", "pozzolan")
# A filler is part of the paste, but is not cementitious.
POWDERS = (*BINDERS, "filler")
FINE_AGGREGATES = ("fine_aggregate", "recycled_fine_aggregate")
RECYCLED_AGGREGATES = ("recycled_aggregate", "recycled_fine_aggregate")
AGGREGATES = ("coarse_aggregate", "recycled_aggregate", *FINE_AGGREGATES, "aggregate")
ADMIXTURES = ("superplasticizer", "admixture")
INGREDIENTS = (*POWDERS, "water", *ADMIXTURES, *AGGREGATES, "fibre", "other_material")
# Columns that are computed from the ingredients.
TOTALS = ("binder", "water_binder", "total_aggregate")
ROLES = (*INGREDIENTS, *TOTALS, "air", "age", "condition", "category")
# The roles whose columns hold an amount of material.
MATERIALS = (*INGREDIENTS, "binder", "total_aggregate")
# Settings and schema files accept these beside `ROLES`. No input of a `Schema` has one of them.
INPUT, DATE, TARGET, IGNORE = "input", "date", "target", "ignore"

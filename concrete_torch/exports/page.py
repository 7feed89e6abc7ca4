"""A model as one offline web page, assembled from the files in `calculator/`."""

import base64
import hashlib
import re
from importlib.resources import files
from pathlib import Path

import jinja2

from concrete_torch.data.schema import Column
from concrete_torch.data.units import parse_unit
from concrete_torch.exports.display_units import describe_conversions
from concrete_torch.mix_design.specification.display_units import (
    detect_unit_system,
    get_display_unit,
)
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.models.serialization.description import Description
from concrete_torch.runtime.storage import write_text

# Concatenated in this order into one script, so they share one scope.
_SCRIPT_NAMES = (
    "model.js",
    "mass_balance.js",
    "chart.js",
    "number_parsing.js",
    "slider.js",
    "fields.js",
    "form.js",
    "validation.js",
    "results.js",
    "storage.js",
    "main.js",
)
_BRACKETED_TEXT = re.compile(r"\s*[(\[]([^()\[\]]{2,})[)\]]")
# The page rounds to a power of ten below span / 60, so this gives the median result three digits.
_SPAN_PER_MEDIAN = 0.6


def write_page(path: Path, description: Description) -> None:
    """Write the calculator as one self-contained HTML file.

    Column names and categories are embedded only as JSON, and displayed only as text.

    Args:
        path: The file to write, atomically.
        description: The result of `describe_export`, with the entries `page` (from
            `describe_page`) and `forecast` (from `describe_forecast`, or None).
    """
    assets = files("concrete_torch.exports") / "calculator"
    script = "".join(assets.joinpath(name).read_text("utf-8") for name in _SCRIPT_NAMES)
    template = jinja2.Template(assets.joinpath("page.html").read_text("utf-8"), autoescape=True)
    # The page requires a value for each median-imputed input, so those medians are omitted.
    inputs = [
        column | {"fill": None} if column["blank_is_a_guess"] else column
        for column in description["inputs"]
    ]
    html = template.render(
        model=description | {"inputs": inputs},
        stylesheet=assets.joinpath("page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_text(path, html)


def describe_page(model: StrengthModel) -> Description:
    """Build the entry `page` of the web page's description.

    Args:
        model: The exported model.

    Returns:
        The initial unit system, and the labels and unit conversions of the inputs and the target.
    """
    schema = model.schema
    target_unit = get_display_unit(Column(schema.target.name, unit=schema.target.unit))
    input_units = [get_display_unit(column) for column in schema.inputs]
    cement_unit = next((input_units[index] for index in schema.get_indices(["cement"])), None)
    return {
        "system": detect_unit_system(cement_unit or target_unit).name,
        "labels": list(map(_format_label, schema.inputs)),
        "units": list(map(describe_conversions, input_units)),
        "target_units": describe_conversions(target_unit),
        "target_span": _SPAN_PER_MEDIAN * float(model.domain.training_targets.abs().median()),
        "content_units": describe_conversions("kg/m³"),
    }


def _format_label(column: Column) -> str:
    """Return the column's name without its unit, which would be wrong in the other unit system."""
    name = column.name if " " in column.name else column.name.replace("_", " ")
    unitless = _BRACKETED_TEXT.sub(lambda match: "" if parse_unit(match[1]) else match[0], name)
    return unitless.strip() or name

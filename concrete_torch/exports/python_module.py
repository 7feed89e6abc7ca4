"""A model as a Python module with no dependencies: `model.py.txt`, followed by its constants."""

import unicodedata
from importlib.resources import files
from pathlib import Path

from concrete_torch.models.serialization.description import Description
from concrete_torch.runtime.storage import write_text


def write_python_module(path: Path, description: Description) -> None:
    """Write a module with `predict`, `predict_interval`, `chance_below` and `cautions`.

    Column names and categories are embedded only as string literals, through `repr`.

    Args:
        path: The file to write, atomically.
        description: The result of `describe_export`.
    """
    inputs, target = description["inputs"], description["target"]
    categories = [category for column in inputs for category in column["categories"]]
    constants = {
        "NOTE": description["note"],
        "INPUTS": [(column["name"], column["unit"]) for column in inputs],
        "DERIVED": [inputs[entry["input"]]["name"] for entry in description["batch"]["derived"]],
        "ORIGIN": description["origin"],
        "TARGET": (target["name"], target["unit"]),
        "RANGES": {
            column["name"]: tuple(column["categories"]) or (column["low"], column["high"])
            for column in inputs
        },
        "_UNICODE_FOLDING": _build_folding_table(set("".join(categories))),
        "_MODEL": description,
    }
    source = files("concrete_torch.exports").joinpath("model.py.txt").read_text("utf-8")
    assignments = "".join(f"{name} = {value!r}\n" for name, value in constants.items())
    write_text(path, source + assignments)


def _build_folding_table(characters: set[str]) -> dict[int, str]:
    """Return a `str.translate` table of the NFKC foldings, such as ³ to 3, into `characters`."""
    code_points = range(0xA0, 0x10000) if characters else ()
    normalized = {code: unicodedata.normalize("NFKC", chr(code)) for code in code_points}
    return {
        code: text
        for code, text in normalized.items()
        if text != chr(code) and set(text.casefold()) <= characters
    }

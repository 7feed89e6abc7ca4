"""Helpers for the tests of exports: fitting, exporting, and recalculating in LibreOffice."""

import runpy
import shutil
import subprocess

import labs
import pandas as pd
import pytest

from concrete_torch import StrengthRegressor
from concrete_torch.export import COMMAND
from concrete_torch.mix_design.materials.mass_balance import MassBalance
from concrete_torch.models.distillation.distilled_model import distill_model

# A composition inside the domain of `labs.make_lab_table`, with a yield of 1 m³.
COMPOSITION = dict(zip(labs.INGREDIENTS, [330, 60, 175, 3, 1030, 758], strict=True))
SMALL_NETWORKS = {"model": "networks", "members": 2, "detail": False}


def fit_model(table, **settings):
    X, y = table.drop(columns=labs.STRENGTH), table[labs.STRENGTH]
    return StrengthRegressor(**settings).fit(X, y).model_


def distill_for_export(model):
    return distill_model(model, MassBalance.from_model(model).update_derived_inputs)


def reuse_distillation(monkeypatch, distilled):
    """Make the `export` command use `distilled`. Distillation is deterministic and slow."""
    monkeypatch.setattr("concrete_torch.workflows.export.distill_model", lambda *_: distilled)


def export_model(model, directory, suffixes=("py", "xlsx", "html")):
    """Save `model` in `directory`, and export it there as `export.SUFFIX` for each suffix."""
    model.save(directory / "model.safetensors")
    with pytest.MonkeyPatch.context() as monkeypatch:
        reuse_distillation(monkeypatch, distill_for_export(model))
        for suffix in suffixes:
            COMMAND.run([f"run='{directory}'", f"out='{directory / f'export.{suffix}'}'"])


def load_exported_module(directory):
    """Return the globals of `export.py`."""
    return runpy.run_path(str(directory / "export.py"))


def recalculate_workbooks(paths):
    """Recalculate each workbook in LibreOffice, and return its first sheet as an array of text."""
    if shutil.which("soffice") is None:
        pytest.skip("no LibreOffice")
    directory = paths[0].parent
    profile = f"-env:UserInstallation={(directory / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "csv", *paths]
    subprocess.run(command, cwd=directory, check=True, capture_output=True, timeout=200)
    options = {"header": None, "encoding": "latin1", "dtype": str, "keep_default_na": False}
    return [pd.read_csv(path.with_suffix(".csv"), **options).to_numpy() for path in paths]

import nbformat
import pytest
from nbclient import NotebookClient
from paths import REPOSITORY_ROOT

NOTEBOOKS = sorted((REPOSITORY_ROOT / "notebooks").glob("*.ipynb"))
# Code that lowers a notebook's cost. It runs after the notebook's cell tagged "parameters".
PARAMETER_OVERRIDES = {
    "mix_design": """from concrete_torch.mix_design.specification import SearchBudget
search_settings["budget"] = SearchBudget(main_runs=[16, 8, 8, 4], auxiliary_runs=[2, 2])""",
    "kandiri2021": """settings += [
        "data.path=small.csv",
        "models=[ann_ga,ann_random,m5p]",
        "experiment.architectures.epochs=5",
    ]""",
    "li2023": """settings += [
        "data.path=small.csv",
        "models=[cmrsa_ann,soa_svm,linear]",
        "experiment.weights.iterations=5",
    ]""",
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_displays_a_figure(path, small, tmp_path):
    small.to_csv(tmp_path / "small.csv", index=False)
    notebook = nbformat.read(path, as_version=4)
    if path.stem in PARAMETER_OVERRIDES:
        (cell,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", []))
        cell.source += f"\n{PARAMETER_OVERRIDES[path.stem]}"
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)

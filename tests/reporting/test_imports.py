import ast

from paths import REPOSITORY_ROOT


def test_reporting_imports_only_types_and_constants_from_evaluation():
    imported_functions = [
        (path.name, alias.name)
        for path in (REPOSITORY_ROOT / "concrete_torch" / "reporting").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom)
        and node.module.startswith(("concrete_torch.evaluation", "scipy", "sklearn"))
        for alias in node.names
        if alias.name.islower()
    ]
    assert imported_functions == []

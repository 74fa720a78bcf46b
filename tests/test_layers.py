import ast
from pathlib import Path

import tabtta

ORDER = """
    _utils metrics losses summary columns noise trees libraries preprocessing models calibration
    engines leaves tuning plans explanation export estimators article evaluation io cli __main__
""".split()  # noqa: SIM905
# The methods `evaluate` and `plot_response` import it when they are called.
EXCEPTIONS = {("estimators", "evaluation")}
SOURCE = Path(tabtta.__file__).parent


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_a_layer_imports_only_those_before_it():
    upward = set()
    for path in set(SOURCE.rglob("*.py")) - {SOURCE / "__init__.py"}:
        layer = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        used = {name.split(".")[1] for name in imported(path) if name.startswith("tabtta.")}
        upward |= {(layer, each) for each in used & set(ORDER[ORDER.index(layer) + 1 :])}
    assert upward == EXCEPTIONS

"""The rules of docs/architecture.md, checked against the source."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "clap_pyro"
SOURCES = {path: ast.parse(path.read_text("utf-8")) for path in sorted(PACKAGE.rglob("*.py"))}
RE_EXPORTING = [PACKAGE / "__init__.py", PACKAGE / "analysis" / "__init__.py"]


def floors():
    """Each room's row in the table, counted from the top."""
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    rows = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
    return {room: n for n, row in enumerate(rows) for room in re.findall(r"`(\w+)(?:/|\.py)`", row)}


def imported_rooms(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, *parts = (prefix + alias.name).split(".")
                if package == "clap_pyro":
                    yield parts[0] if parts else "__init__"


def test_imports_point_down_the_table():
    floor = {"__init__": -1, "__main__": -1, **floors()}
    rooms = {path: Path(path.relative_to(PACKAGE).parts[0]).stem for path in SOURCES}
    assert set(rooms.values()) <= set(floor), "The table lacks a room."
    upward = [
        f"{path.relative_to(ROOT)} imports {other}"
        for path, tree in SOURCES.items()
        for other in imported_rooms(tree)
        if floor.get(other, -1) < floor[rooms[path]] and path not in RE_EXPORTING
    ]
    assert not upward


def imported_on_loading(node):
    """Dotted names, without those in functions or under TYPE_CHECKING."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        yield from (prefix + alias.name for alias in node.names)
    for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    if not isinstance(node, ast.FunctionDef):
        for child in node.orelse if for_types else ast.iter_child_nodes(node):
            yield from imported_on_loading(child)


def test_modules_import_each_other_in_no_circle():
    trees = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): tree
        for path, tree in SOURCES.items()
    }
    graph = {
        module: {name if name in trees else name.rpartition(".")[0] for name in names}
        for module, names in zip(trees, map(imported_on_loading, trees.values()), strict=True)
    }
    assert "clap_pyro.conditional" in graph["clap_pyro.model"]
    TopologicalSorter(graph).prepare()  # Its error lists the circle.


def test_no_caller_asks_for_a_models_class():
    asking = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path, tree in SOURCES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) == "isinstance"
        and re.search(r"\bClap\b", ast.unparse(node.args[1]))
    ]
    assert not asking

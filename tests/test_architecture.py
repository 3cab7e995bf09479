"""The rules of docs/architecture.md, which this reads from its tables."""

import ast
import re
from pathlib import Path

import pytest

import sealegs

PACKAGE = Path(sealegs.__file__).parent
PAGE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()


def table(heading):
    """The names in backticks of each cell, in the first table under a heading."""
    lines = re.search(r"(?:^\|.*\n)+", PAGE.split(f"## {heading}\n")[1], re.M)[0].splitlines()[2:]
    return [[re.findall("`(.*?)`", cell) for cell in line.split("|")[1:-1]] for line in lines]


def part_of(module):
    return module.split(".")[1].removesuffix("/")


LAYER_OF = {
    name.removesuffix("/").removesuffix(".py"): layer
    for layer, row in enumerate(table("Layers"))
    for name in row[1]
}


def imports(node):
    """What a file imports when it runs, which leaves out names that only a type checker reads."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            public = node.module == "sealegs" and alias.name in sealegs.__all__
            yield getattr(sealegs, alias.name).__module__ if public else f"{node.module}.{alias.name}"
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


@pytest.fixture(scope="module")
def all_imports():
    files = [
        file for file in PACKAGE.rglob("*.py") if file.parent != PACKAGE or not file.name.startswith("__")
    ]
    return [
        (file.relative_to(PACKAGE).as_posix(), module)
        for file in files
        for module in imports(ast.parse(file.read_text()))
    ]


def own_part(file):
    return file.split("/")[0].removesuffix(".py")


def test_every_part_has_a_layer():
    assert {
        path.stem for path in PACKAGE.iterdir() if not path.name.startswith(("_", "py."))
    } == LAYER_OF.keys()


def test_a_part_imports_only_from_itself_and_the_layers_below(all_imports):
    ours = [(file, part_of(module)) for file, module in all_imports if module.startswith("sealegs.")]
    assert len(ours) > 300
    assert [
        (file, part)
        for file, part in ours
        if part != own_part(file) and LAYER_OF[part] <= LAYER_OF[own_part(file)]
    ] == []


def test_only_its_own_command_imports_bench(all_imports):
    importers = {file for file, module in all_imports if module.startswith("sealegs.bench")}
    assert {file for file in importers if own_part(file) != "bench"} == {"cli/bench.py"}


@pytest.mark.parametrize(("libraries", "owners"), table("Who knows which library"))
def test_a_library_is_known_in_one_place(all_imports, libraries, owners):
    importers = {file for file, module in all_imports if module.split(".")[0] in libraries}
    assert importers
    assert [file for file in importers if not file.startswith(tuple(owners))] == []


def test_a_method_can_reach_no_path_and_no_true_label(all_imports):
    reached = {
        part_of(module)
        for file, module in all_imports
        if own_part(file) == "methods" and module.startswith("sealegs.")
    }
    assert reached == {"methods", "model", "batch", "errors"}

"""The rules on the code's structure that `import-linter` cannot check."""

import ast
import re
import tomllib
from collections import Counter

from tests.support.paths import REPOSITORY_ROOT

PACKAGE_DIRECTORY = REPOSITORY_ROOT / "hnstream"
# By library, the only module that may use more than its documented API.
ADAPTER_MODULES = {
    "aiokafka": "kafka/compat.py",
    "llvmlite": "jit.py",
    "numba": "jit.py",
}
PUBLIC_MODULES = {"aiokafka", "aiokafka.admin", "aiokafka.errors", "aiokafka.helpers"}
NAMED_TUPLE_MEMBERS = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}


def walk_syntax_trees(directory):
    paths = sorted(directory.rglob("*.py"))
    assert paths
    return [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def list_imported_names(directory_name):
    names = []
    for _, node in walk_syntax_trees(REPOSITORY_ROOT / directory_name):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def test_class_names_are_unique():
    nodes = walk_syntax_trees(PACKAGE_DIRECTORY)
    counts = Counter(node.name for _, node in nodes if isinstance(node, ast.ClassDef))
    assert "Rater" in counts
    assert [name for name, count in counts.items() if count > 1] == []


def test_library_internals_are_imported_only_by_their_adapter():
    importers = set()
    for path, node in walk_syntax_trees(PACKAGE_DIRECTORY):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [alias.name for alias in node.names]
            for module in names if isinstance(node, ast.Import) else [node.module]:
                library = module.partition(".")[0]
                is_private = re.search(r"\b_[a-z]", " ".join([module, *names]), re.IGNORECASE)
                if is_private or (library in ADAPTER_MODULES and module not in PUBLIC_MODULES):
                    importers.add((library, str(path.relative_to(PACKAGE_DIRECTORY))))
    assert importers == ADAPTER_MODULES.items()


def test_private_attributes_of_libraries_are_used_only_by_adapters():
    nodes = walk_syntax_trees(PACKAGE_DIRECTORY)
    own_names = {(path, node.name) for path, node in nodes if isinstance(node, ast.FunctionDef)}
    users = {
        str(path.relative_to(PACKAGE_DIRECTORY))
        for path, node in nodes
        if isinstance(node, ast.Attribute)
        and re.match("_[a-z]", node.attr)
        and node.attr not in NAMED_TUPLE_MEMBERS
        and (path, node.attr) not in own_names
        and ast.unparse(node.value) not in ("self", "cls", "super()")
    }
    assert users == set(ADAPTER_MODULES.values())


def test_libraries_with_an_adapter_have_an_upper_version_bound():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    bounded = {re.match(r"\w+", entry)[0] for entry in project["dependencies"] if ",<" in entry}
    assert bounded >= ADAPTER_MODULES.keys() - {"llvmlite"}  # Numba bounds llvmlite.


def test_tests_import_no_test_module_and_no_benchmark():
    local_names = [name for name in list_imported_names("tests") if re.match("tests|bench", name)]
    assert local_names
    assert [name for name in local_names if not name.startswith("tests.support.")] == []


def test_benchmarks_import_no_tests():
    packages = {name.partition(".")[0] for name in list_imported_names("benchmarks")}
    assert "harness" in packages
    assert "tests" not in packages


def test_architecture_page_names_existing_modules_and_functions():
    page = (REPOSITORY_ROOT / "docs" / "architecture.md").read_text()
    module_paths = re.findall(r"`(\w+/\w+\.py)`", page)
    assert module_paths
    assert [path for path in module_paths if not (PACKAGE_DIRECTORY / path).exists()] == []
    steps = re.findall(r"^\| \d\. \w+ \| `(\S+)` \| `(?:\w+\.)?(\w+)`", page, re.MULTILINE)
    assert len(steps) == 9
    for path, function_name in steps:
        assert f"def {function_name}(" in (PACKAGE_DIRECTORY / path).read_text()

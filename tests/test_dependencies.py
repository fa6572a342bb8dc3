"""Agreement of the declared dependencies with the imports of the package."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
UNIMPORTED_DISTRIBUTIONS = {"kedro-datasets", "kedro-viz"}
"""Kedro loads them for catalog entries and for `kedro viz`."""


def iter_imported_modules():
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def parse_names(requirements):
    return {canonicalize_name(Requirement(requirement).name) for requirement in requirements}


def test_dependencies_match_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    required = parse_names(project["dependencies"])
    optional = set().union(*map(parse_names, project["optional-dependencies"].values()))
    modules = set(iter_imported_modules()) - sys.stdlib_module_names - {"omicweave"}
    distributions = packages_distributions() | {"distributed": ["dask"]}  # dask[distributed]
    imported = {canonicalize_name(distributions[module][0]) for module in modules}
    assert imported - optional == required - UNIMPORTED_DISTRIBUTIONS

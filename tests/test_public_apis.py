"""The source uses only the public APIs of its dependencies."""

import ast
import re
from pathlib import Path

import click
import pytest
import torch
from kedro.config import OmegaConfigLoader
from kedro.io import AbstractVersionedDataset

import omicweave

SOURCE_FILES = sorted(Path(omicweave.__file__).parent.rglob("*.py"))
NAMEDTUPLE_API = {"_asdict", "_fields", "_replace", "_make"}
DATASET_HOOKS = {"_describe", "_exists"}
UNDOCUMENTED_API = re.compile(r"\b(?:torch\.ops|make_parser)\b")
LIBRARY_BASES = {
    "Dataset|Source|Reference|Artifact|_Described": AbstractVersionedDataset,
    "ConfigLoader": OmegaConfigLoader,
    r"click\.": click.Command,
    r"torch\.": torch.autograd.Function,
}
"""Maps a pattern for the name of a base class to the library class that it inherits from."""


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def find_defined_names(tree):
    """Return the names of the functions, classes, variables and attributes defined in `tree`."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case (
                ast.FunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.Name(id=name, ctx=ast.Store())
                | ast.Attribute(attr=name, ctx=ast.Store())
            ):
                names.add(name)
    return names


def find_private_uses(source, project_names):
    """Find private imports, overrides, and attributes that are not in `project_names`."""
    uses = set(UNDOCUMENTED_API.findall(source))
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(attr=name) if is_private(name):
                uses |= {name} - project_names - NAMEDTUPLE_API
            case ast.Import() | ast.ImportFrom():
                for alias in node.names:
                    parts = f"{getattr(node, 'module', '')}.{alias.name}".split(".")
                    if parts[0] != "omicweave":
                        uses |= set(filter(is_private, parts))
            case ast.ClassDef(bases=bases):
                for pattern, library_class in LIBRARY_BASES.items():
                    if any(re.search(pattern, ast.unparse(base)) for base in bases):
                        members = {*dir(library_class), *library_class.__static_attributes__}
                        overridden = find_defined_names(node) & members - DATASET_HOOKS
                        uses |= set(filter(is_private, overridden))
    return uses


def test_source_uses_no_private_api():
    sources = {file: file.read_text("utf-8") for file in SOURCE_FILES}
    project_names = set().union(*(find_defined_names(ast.parse(text)) for text in sources.values()))
    uses = {file: find_private_uses(text, project_names) for file, text in sources.items()}
    assert {file: names for file, names in uses.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from kedro_datasets._typing import TablePreview", "_typing"),
        ("import torch._dynamo", "_dynamo"),
        ("torch._foreach_add_(a, b)", "_foreach_add_"),
        ("torch.ops.aten.relu(a)", "torch.ops"),
        ("self._get_load_path()", "_get_load_path"),
        ("class A(AbstractVersionedDataset):\n def _release(self): ...", "_release"),
        ("class A(Artifact):\n def save(self): self._version = 1", "_version"),
    ],
)
def test_private_use_is_detected(source, expected):
    assert find_private_uses(source, set()) == {expected}

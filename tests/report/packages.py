"""A mock of an environment that lacks optional packages."""

import sys
from contextlib import contextmanager
from importlib.metadata import Distribution, PackageNotFoundError

import pytest


@contextmanager
def hide_packages(*package_names):
    """Make both the import and the metadata look-up of each of `package_names` fail."""
    find_installed = Distribution.from_name

    def find_distribution(name):
        if name in package_names:
            raise PackageNotFoundError(name)
        return find_installed(name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Distribution, "from_name", find_distribution)
        for name in package_names:
            patch.setitem(sys.modules, name.replace("-", "_"), None)
        yield

"""Access to the results of `kedro run` from Python."""

from pathlib import Path
from typing import cast

from kedro.framework.project import configure_project
from kedro.framework.session import KedroSession
from kedro.io import CatalogProtocol


def open_catalog(env: str | None = None, project: str | Path | None = None) -> CatalogProtocol:
    """Open the Kedro data catalog of a project.

    Parameters
    ----------
    env : str, optional
        Configuration environments, comma-separated as for `kedro run --env`. The default is the
        project's default cohort.
    project : str or Path, optional
        Project directory. The default is the project that contains the working directory.

    Returns
    -------
    CatalogProtocol
        The catalog, whose `load` method returns the latest version of a result.

    Raises
    ------
    UserError
        If `env` does not exist or its configuration is invalid.

    Examples
    --------
    >>> catalog = open_catalog("demo")
    >>> metrics = catalog.load("metrics")
    """
    configure_project("omicweave")
    with KedroSession.create(project, env=env) as session:
        return cast(KedroSession, session).load_context().catalog

"""Files of the simulated cohort.

Each parameter set has an immutable directory, so concurrent runs cannot modify each other's inputs.
"""

import hashlib
import json
import logging
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from omicweave import __version__
from omicweave.parameters.simulation import Simulation

logger = logging.getLogger(__name__)


def get_simulation_directory(output_directory: Path, simulation: Simulation) -> Path:
    """Return the directory for `simulation`, keyed by its parameters and the package version."""
    digest = hashlib.sha256(_serialize_parameters(simulation).encode()).hexdigest()
    return output_directory / "01_raw" / f"{simulation.shape}-seed{simulation.seed}-{digest[:8]}"


def resolve_simulation_path(
    path: str, output_directory: Path, simulation: Simulation | None
) -> str:
    """Redirect a path under 01_raw into the directory of the current simulation.

    Parameters
    ----------
    path : str
        Absolute path of a catalog entry.
    output_directory : Path
        Directory that contains 01_raw.
    simulation : Simulation or None
        Parameters of the simulation, if any.

    Returns
    -------
    str
        `path` itself if there is no simulation, it is outside 01_raw, or it already names a
        simulation directory.
    """
    if simulation is None:
        return path
    directory = get_simulation_directory(output_directory, simulation)
    if not Path(path).is_relative_to(directory.parent):
        return path
    name = Path(path).relative_to(directory.parent).as_posix()
    return path if re.match(r"\w+-seed\d+-", name) else (directory / name).as_posix()


def write_simulation(output_directory: Path, simulation: Simulation) -> None:
    """Write the simulation's directory atomically, unless it exists."""
    directory = get_simulation_directory(output_directory, simulation)
    if directory.exists():
        return
    from omicweave.simulate import write_study

    directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=directory.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, directory.name)
        write_study(temporary_path, simulation)
        (temporary_path / "simulation.json").write_text(_serialize_parameters(simulation), "utf-8")
        try:
            temporary_path.rename(directory)
        except OSError:
            if not directory.exists():  # otherwise a concurrent run wrote the same files
                raise
    logger.info("The simulated files are in %s", directory)


def _serialize_parameters(simulation: Simulation) -> str:
    return json.dumps({"omicweave": __version__} | simulation.model_dump(mode="json"))

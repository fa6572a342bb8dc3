"""Project template of `omicweave init`."""

import shutil
from pathlib import Path

from omicweave.config_loader import PACKAGED_CONF_DIRECTORY
from omicweave.core.errors import UserError
from omicweave.parameters.simulation import Simulation
from omicweave.simulate import write_study

DOTFILES = {
    ".telemetry": "consent: false\n",
    ".gitignore": "/data/\n/.viz/\n/conf/*/*\n!/conf/*/*.yml\n/conf/local/\n*credentials*\n",
}


def write_project(directory: Path) -> None:
    """Write the template and a simulated cohort to `directory`, which must be new or empty."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UserError(f"{directory} exists and is not an empty directory. Choose another name.")
    shutil.copytree(Path(__file__).with_name("template_files"), directory, dirs_exist_ok=True)
    for file in PACKAGED_CONF_DIRECTORY.glob("base/parameters*.yml"):
        shutil.copyfile(file, directory / "conf" / "base" / file.name)
    for name, text in DOTFILES.items():
        (directory / name).write_text(text, "utf-8")
    write_study(directory / "conf" / "cohort" / "example", Simulation(shape="small"))

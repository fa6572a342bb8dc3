"""Entry point of the `omicweave` command, which does not require a Kedro project directory."""

import os
from importlib.resources import files


def main() -> None:
    """Configure logging and the Kedro project, then run the command-line interface."""
    logging_config = files("omicweave") / "template_files" / "conf" / "logging.yml"
    os.environ.setdefault("KEDRO_LOGGING_CONFIG", str(logging_config))  # Kedro reads it on import
    from kedro.framework.project import configure_project

    from omicweave.cli import cli

    configure_project("omicweave")
    cli()


if __name__ == "__main__":
    main()

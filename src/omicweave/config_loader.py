"""Kedro configuration loader for a stack of environments, inside or outside conf/."""

import logging
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from kedro.config import OmegaConfigLoader
from omegaconf import OmegaConf
from omegaconf.errors import InterpolationResolutionError, OmegaConfBaseException

from omicweave.core.errors import UserError
from omicweave.datasets.catalog_entries import complete_catalog_entries, resolve_path
from omicweave.datasets.entry_paths import map_paths
from omicweave.datasets.simulated_files import resolve_simulation_path
from omicweave.parameters.project import ProjectParameters
from omicweave.parameters.validation import validate_parameters

_WHEEL_CONF, _SOURCE_CONF = Path(__file__).with_name("conf"), Path(__file__).parents[2] / "conf"
PACKAGED_CONF_DIRECTORY = _WHEEL_CONF if _WHEEL_CONF.is_dir() else _SOURCE_CONF
DIRECTORY_GLOBAL_KEYS = ("output_dir", "output_root", "public_data")
GLOBAL_KEYS = (
    *DIRECTORY_GLOBAL_KEYS,
    "output_name",
    "default_cohort",
    "cohort_dir",
    "download_mirror",
)

logger = logging.getLogger(__name__)


class StackedConfigLoader(OmegaConfigLoader):
    """Load `base`, then each environment of `--env` from left to right, then `local`.

    Parameters are merged recursively; a catalog entry replaces an earlier entry of the same name.
    The cohort is the first environment with a catalog. A relative path is resolved against the
    directory of the environment that defines it, or against the project for `base` and `local`.
    """

    def __getitem__(self, key: str) -> dict[str, Any]:
        OmegaConf.register_resolver("runtime_params", self._get_runtime_parameter, replace=True)
        if key not in self.data:
            readers = {
                "globals": self._read_globals,
                "catalog": self._read_catalog,
                "parameters": self._read_parameters,
                "credentials": lambda: self._merge_documents("credentials", self._directories),
            }
            self.data[key] = readers[key]()
        return self.data[key] if key != "catalog" else map_paths(self.data[key], lambda path: path)

    def _get_runtime_parameter(self, name: str, *default: Any) -> Any:
        """Resolve `${runtime_params:name}` or `${runtime_params:name,default}` from --params."""
        missing = object()
        parameters = OmegaConf.create(self.runtime_params)
        value = OmegaConf.select(parameters, name, default=default[0] if default else missing)
        if value is missing:
            raise InterpolationResolutionError(
                f"Runtime parameter '{name}' has no default. Add --params {name}=<value>."
            )
        return value

    @cached_property
    def _conf_directory(self) -> Path:
        return Path(self.conf_source).resolve()

    @cached_property
    def _base_directories(self) -> list[Path]:
        roots = PACKAGED_CONF_DIRECTORY.resolve(), self._conf_directory
        return list(dict.fromkeys(root / "base" for root in roots))

    @cached_property
    def _environments(self) -> list[Path]:
        names = [name.strip() for name in (self.env or "").split(",")]
        names = [name for name in names if name not in ("", "base", "local")]
        directories = [self._find_environment(name) for name in names]
        if not any(_list_files(directory, "catalog") for directory in directories):
            shared_directories = [*self._base_directories, self._conf_directory / "local"]
            defaults = self._merge_documents("globals", shared_directories)
            directories.insert(0, self._find_environment(defaults["default_cohort"]))
        return list(dict.fromkeys(directories))

    @cached_property
    def _directories(self) -> list[Path]:
        for directory in self._environments:
            loaded_files = {
                file for key in self.config_patterns for file in _list_files(directory, key)
            }
            for file in sorted(
                {*directory.glob("*.yml*"), *directory.glob("*.yaml*")} - loaded_files
            ):
                logger.warning(
                    "%s is ignored: the file name must match catalog*.yml, parameters*.yml or "
                    "globals.yml.",
                    file,
                )
        return [*self._base_directories, *self._environments, self._conf_directory / "local"]

    def _find_environment(self, name: str) -> Path:
        path = Path(name).expanduser()
        roots = self._conf_directory, PACKAGED_CONF_DIRECTORY
        for candidate in [path] if "/" in name else [*(root / name for root in roots), path]:
            if candidate.is_dir():
                if not any(_list_files(candidate, key) for key in self.config_patterns):
                    raise UserError(f"--env: {candidate} has no catalog.yml or parameters.yml.")
                return candidate.resolve()
        valid_names = {path.name for root in roots for path in root.glob("*/")}
        raise UserError(
            f"--env: there is no directory '{name}'. Specify the path of a cohort directory, "
            f"or one of: {', '.join(sorted(valid_names - {'base', 'local'}))}."
        )

    def _iter_documents(
        self, key: str, directories: list[Path], defaults: dict[str, Any] | None = None
    ) -> Iterator[tuple[Path, dict[str, Any]]]:
        for directory in directories:
            defining_files: dict[str, Path] = {}
            for file in _list_files(directory, key):
                document = _drop_defaults(_read_yaml(file), defaults or {})
                # Otherwise a leftover parameters_old.yml would override parameters.yml.
                for name in document if key == "catalog" else _iter_dotted_keys(document):
                    if defining_files.setdefault(name, file) != file:
                        raise UserError(
                            f"{defining_files[name]} and {file.name} both set '{name}'. Remove "
                            "one definition, or move the backup file out of the directory."
                        )
                yield file, document

    def _merge_documents(self, key: str, directories: list[Path]) -> dict[str, Any]:
        documents = [document for _, document in self._iter_documents(key, directories)]
        return _merge_recursively(*documents)

    def _read_globals(self) -> dict[str, Any]:
        cohort_dir = next(path for path in self._environments if _list_files(path, "catalog"))
        merged: dict[str, Any] = {
            "cohort_dir": cohort_dir.as_posix(),
            "output_name": cohort_dir.name,
        }
        for file, document in self._iter_documents("globals", self._directories):
            document = {key: value for key, value in document.items() if value not in (None, "")}
            for key in document.keys() - GLOBAL_KEYS:
                if suggestions := get_close_matches(str(key).lower(), GLOBAL_KEYS, 1, 0.85):
                    raise UserError(f"{file}: {key}: unknown key. Did you mean '{suggestions[0]}'?")
            for key in document.keys() & DIRECTORY_GLOBAL_KEYS:
                if key != "public_data" and "://" in str(document[key]):
                    raise UserError(f"{file}: {key}: expected a local directory, not a URL.")
                document[key] = resolve_path(str(document[key]), self._get_path_root(file))
            merged = _merge_recursively(merged, document)
        return {"output_dir": f"{merged['output_root']}/{merged['output_name']}"} | merged

    def _read_catalog(self) -> dict[str, Any]:
        output, simulation = Path(self["globals"]["output_dir"]), self["parameters"]["simulation"]
        entries: dict[str, tuple[Path, Any]] = {}
        declared: dict[str, Any] = {}
        cohorts = []
        for file, document in self._iter_documents("catalog", self._directories):
            root = self._get_path_root(file)
            document = map_paths(document, lambda path, root=root: resolve_path(path, root))
            document = map_paths(
                document, lambda path: resolve_simulation_path(path, output, simulation)
            )
            if file.parent in self._base_directories:
                declared |= document
            elif {"subjects", "layers"} <= document.keys():
                cohorts.append(file.parent.name)
            entries |= {name: (file, entry) for name, entry in document.items()}
        if len(cohorts) > 1:
            raise UserError(f"--env names two cohorts, {' and '.join(cohorts)}. Run one at a time.")
        return complete_catalog_entries(entries, declared)

    def _read_parameters(self) -> dict[str, Any]:
        # conf/base lists every default. Only edited values count as set, so an unedited file
        # changes no fingerprint, conflicts with no other file and is named in no error.
        builtin_defaults = ProjectParameters().model_dump(mode="json")
        edits: dict[str, Any] = {}
        documents: dict[Path, dict[str, Any]] = {}
        for directory in self._base_directories:
            defaults = _merge_recursively(builtin_defaults, edits)
            documents.update(self._iter_documents("parameters", [directory], defaults))
            edits = _merge_recursively(*documents.values())
        overrides = self._directories[len(self._base_directories) :]
        documents.update(self._iter_documents("parameters", overrides))
        sources = {str(file): document for file, document in documents.items()}
        sources["--params"] = self.runtime_params or {}
        defaults = {"study": {"name": Path(self["globals"]["cohort_dir"]).name}}
        merged = _merge_recursively(defaults, *sources.values())
        # An empty section, such as `evaluation:`, selects the values of conf/base.
        merged |= {key: edits[key] for key in edits if merged[key] is None and key != "simulation"}
        return dict(validate_parameters(merged, sources))

    def _get_path_root(self, file: Path) -> Path:
        """Return the directory against which the relative paths in `file` are resolved."""
        return file.parent if file.parent in self._environments else self._conf_directory.parent


def _list_files(directory: Path, key: str) -> list[Path]:
    return sorted(
        file
        for file in directory.glob("*")
        if file.name.lower().startswith(key) and file.suffix.lower() in (".yml", ".yaml")
    )


def _read_yaml(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            document = OmegaConf.load(stream)
        unresolved = OmegaConf.to_container(document)
        if not isinstance(unresolved, dict) or any(
            value is None and ":" in str(key) for key, value in unresolved.items()
        ):
            raise UserError(
                f"{file}: expected lines such as `key: value`, with a space after the colon."
            )
        resolved: Any = OmegaConf.to_container(document, resolve=True)
    except yaml.MarkedYAMLError as error:
        location = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(
            f"{file}{location}: not valid YAML ({error.problem}). Use ASCII spaces (no tabs or "
            "no-break spaces), close brackets, and put text that has `:`, `#` or `\\` in single "
            "quotes."
        ) from error
    except yaml.YAMLError as error:
        raise UserError(f"{file}: not UTF-8 text. Save it again as UTF-8.") from error
    except (OmegaConfBaseException, OSError) as error:
        raise UserError(f"{file}: {str(error).splitlines()[0]}") from error
    return {key: value for key, value in resolved.items() if not str(key).startswith("_")}


def _drop_defaults(document: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Drop the keys, at any depth, whose values equal those in `defaults`."""
    return {
        key: _drop_defaults(value, defaults[key])
        if isinstance(value, dict) and isinstance(defaults.get(key), dict)
        else value
        for key, value in document.items()
        if key not in defaults or value != defaults[key]
    }


def _iter_dotted_keys(document: dict[str, Any]) -> Iterator[str]:
    """Yield the dotted key of each leaf value that is not None."""
    for key, value in document.items():
        if isinstance(value, dict):
            yield from (f"{key}.{name}" for name in _iter_dotted_keys(value))
        elif value is not None:
            yield str(key)


def _merge_recursively(*documents: dict[str, Any]) -> dict[str, Any]:
    """Merge nested dictionaries; later values take precedence."""
    merged: dict[str, Any] = {}
    for document in documents:
        for key, value in document.items():
            if isinstance(value, dict) and isinstance(merged.get(key), dict):
                value = _merge_recursively(merged[key], value)
            merged[key] = value
    return merged

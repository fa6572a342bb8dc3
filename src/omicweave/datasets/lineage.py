"""Lineage tracking and detection of stale results.

A fingerprint is the hash of a parameter value, of an artifact's content, or of a catalog entry and
the data that it reads. Each artifact records the fingerprints of all its upstream inputs.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

from kedro.io import DataCatalog, MemoryDataset
from pydantic_core import to_jsonable_python

from omicweave.core.errors import UserError
from omicweave.core.storage.store import STRUCTURE_FILE, compute_file_hash
from omicweave.datasets import DEFAULT_TYPES
from omicweave.datasets.artifact import Artifact
from omicweave.datasets.fingerprints import compute_input_fingerprint, compute_value_fingerprint
from omicweave.io.export import write_atomically

MISSING_FINGERPRINT = "not made"
STALE_NOTICE_FILE = "OUT_OF_DATE.txt"
RECORDED_PACKAGES = (
    "omicweave",
    "kedro",
    "numba",
    "numpy",
    "pandas",
    "scipy",
    "scikit-learn",
    "torch",
)


class LineageTracker:
    """Computes and compares the fingerprints of the datasets of one catalog."""

    def __init__(self, catalog: DataCatalog) -> None:
        self._catalog = catalog
        self._entries = dict(catalog.config_resolver.config)
        self._substitutes: dict[str, str] = {}
        self._input_fingerprints: dict[str, str] = {}

    def get_artifact(self, name: str) -> Artifact | None:
        """Return the dataset `name` if it is an `Artifact`, otherwise None."""
        is_artifact = "Artifact" in self._entries.get(name, {}).get("type", "")
        dataset = self._catalog.get(name) if is_artifact else None
        return dataset if isinstance(dataset, Artifact) else None

    def is_in_memory(self, name: str) -> bool:
        """Return whether `name` is an intermediate result, which has no version or fingerprint."""
        return self._entries.get(name, {}).get("type", "").endswith("MemoryDataset")

    def get_artifacts(self) -> dict[str, Artifact]:
        """Return all artifacts of the catalog by name."""
        return {name: artifact for name in self._entries if (artifact := self.get_artifact(name))}

    def substitute_value(self, name: str, value: Any, source: Path | None = None) -> None:
        """Replace an artifact in the catalog with an in-memory value.

        Parameters
        ----------
        name : str
            Name of the artifact.
        value : Any
            Value passed to the nodes that read it.
        source : Path or None
            Directory from which `value` was loaded, which determines the fingerprint. If None, the
            fingerprint is `MISSING_FINGERPRINT`.
        """
        self._catalog[name] = MemoryDataset(value, copy_mode="assign")
        self._substitutes[name] = (
            compute_file_hash(source / STRUCTURE_FILE) if source else MISSING_FINGERPRINT
        )

    def compute_fingerprint(self, name: str) -> str:
        """Return the current fingerprint of an artifact, a `params:` entry or an input."""
        if name in self._substitutes:
            return self._substitutes[name]
        if artifact := self.get_artifact(name):
            return (artifact.lineage() or {}).get("sha256", MISSING_FINGERPRINT)
        if name.startswith("params:"):
            value = self._catalog[name].load() if name in self._catalog else None
            return compute_value_fingerprint(value)
        if name not in self._input_fingerprints:  # cached, so a file edit cannot abort a run
            dataset = self._catalog.get(name) if name in DEFAULT_TYPES else None
            entry = self._entries.get(name, {})
            self._input_fingerprints[name] = compute_input_fingerprint(entry, dataset)
        return self._input_fingerprints[name]

    def get_recorded_fingerprints(self, name: str) -> dict[str, str]:
        """Return the upstream fingerprints recorded when the artifact `name` was saved."""
        artifact = self.get_artifact(name)
        return ((artifact and artifact.lineage()) or {}).get("inputs", {})

    def find_changed_inputs(self, name: str, prefix: str = "") -> list[str]:
        """List the upstream inputs whose fingerprints differ from the recorded ones.

        Parameters
        ----------
        name : str
            Name of the artifact.
        prefix : str
            Only inputs whose names start with this prefix are compared.

        Returns
        -------
        list[str]
            Parameters and input files first, then artifacts.
        """
        recorded = self.get_recorded_fingerprints(name)
        input_names = [key for key in recorded if key.startswith(prefix)]
        input_names = [key for key in input_names if self.compute_fingerprint(key) != recorded[key]]
        return sorted(input_names, key=lambda key: self.get_artifact(key) is not None)

    def _collect_upstream_fingerprints(self, inputs: Iterable[str]) -> dict[str, str]:
        """Collect the transitive fingerprints of `inputs`; raise `UserError` if they conflict."""
        names = [name for name in inputs if not name.startswith("params:compute")]
        direct_inputs = {
            key: self.compute_fingerprint(key) for key in names if not self.get_artifact(key)
        }
        fingerprints: dict[str, tuple[str, str]] = {}
        for name in [name for name in names if name not in direct_inputs]:
            recorded = self.get_recorded_fingerprints(name)
            for key, fingerprint in (recorded | {name: self.compute_fingerprint(name)}).items():
                source, first_fingerprint = fingerprints.setdefault(key, (name, fingerprint))
                if fingerprint != first_fingerprint:
                    raise UserError(
                        f"'{source}' and '{name}' derive from different versions of '{key}'. Pass "
                        "versions of one run to --load-versions, or rerun all pipelines."
                    )
        return direct_inputs | {key: fingerprint for key, (_, fingerprint) in fingerprints.items()}

    def build_record(self, inputs: Iterable[str]) -> dict[str, Any]:
        """Build the lineage record for the outputs of a node with these `inputs`."""
        return {
            "inputs": dict(sorted(self._collect_upstream_fingerprints(inputs).items())),
            "parameters": to_jsonable_python(self._catalog["parameters"].load()),
            "versions": _get_package_versions(),
        }


@cache
def _get_package_versions() -> dict[str, str]:
    return {"python": python_version()} | {name: version(name) for name in RECORDED_PACKAGES}


def update_stale_notice(artifacts: Mapping[str, Artifact], results_directory: Path) -> str:
    """Write or remove the notice of published results whose upstream artifacts have changed.

    The latest versions on disk are compared, regardless of which run wrote them.

    Parameters
    ----------
    artifacts : Mapping[str, Artifact]
        Artifacts by name.
    results_directory : Path
        Directory of `STALE_NOTICE_FILE`.

    Returns
    -------
    str
        Text of the notice, or "" if no result is stale.
    """
    lineages = {name: Artifact(str(a.directory)).lineage() for name, a in artifacts.items()}
    records = {name: record for name, record in lineages.items() if record}
    fingerprints = {name: record["sha256"] for name, record in records.items()}
    stale_names = sorted(
        path.name
        for name, record in records.items()
        if (path := artifacts[name].publish_path)
        and path.exists()
        and any(
            fingerprints.get(key, value) != value for key, value in record.get("inputs", {}).items()
        )
    )
    if not stale_names:
        (results_directory / STALE_NOTICE_FILE).unlink(missing_ok=True)
        return ""
    notice = (
        f"Stale results, whose upstream datasets have been recomputed: {', '.join(stale_names)}. "
        "Rerun their pipelines; --only-missing-outputs skips the results that are up to date."
    )
    with write_atomically(results_directory / STALE_NOTICE_FILE) as temporary_path:
        temporary_path.write_text(f"{notice}\n", "utf-8")
    return notice

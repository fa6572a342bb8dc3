import inspect
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from kedro.io import DataCatalog

from omicweave import datasets
from omicweave.core.storable import Skipped
from omicweave.datasets import DEFAULT_TYPES
from omicweave.datasets.catalog_entries import complete_catalog_entries
from omicweave.interpretation.followups import markers
from omicweave.interpretation.followups.references import normalize_references
from omicweave.interpretation.followups.registry import (
    FOLLOWUPS,
    REFERENCE_NAMES,
    REFERENCE_READERS,
    Followup,
    import_function,
)
from omicweave.interpretation.followups.results import FollowupResult, build_followup_files
from omicweave.interpretation.followups.runner import run_followup_analyses
from omicweave.parameters.interpretation import FollowupParameters
from omicweave.report.inputs import ReportInputs
from omicweave.report.sections.followups import build_followups_section
from tests.toy import make_toy_cohort

DRUG_TARGETS = pd.DataFrame({"gene": ["g2", "G7"], "drug": ["aspirin", "statin"]})


def look_up_drugs(marker_set, targets):
    return FollowupResult({"matches": targets[targets["gene"].isin(marker_set.genes)]}, "Matched.")


@pytest.fixture
def registered_followup(monkeypatch):
    followup = Followup(
        title="Drugs",
        description="Marker genes were matched with drug targets.",
        function="markers:look_up_drugs",
        inputs=("marker_set",),
        references=("drug_targets",),
    )
    monkeypatch.setattr(markers, "look_up_drugs", look_up_drugs, raising=False)
    monkeypatch.setitem(FOLLOWUPS, "drugs", followup)


def run_for_features(features, references):
    cohort, settings = make_toy_cohort(), FollowupParameters(markers={"features": features})
    marker_set = markers.select_markers(cohort, None, settings.markers)
    return run_followup_analyses(
        cohort, marker_set, normalize_references(references, None), settings
    )


@pytest.mark.parametrize("followup", FOLLOWUPS.values(), ids=FOLLOWUPS)
def test_declaration_matches_function_signature(followup):
    parameters = inspect.signature(import_function(followup.function)).parameters
    assert len(parameters) == len(followup.inputs) + len(followup.references)
    assert set(followup.readers) <= set(followup.references) <= set(DEFAULT_TYPES)


def test_registered_followup_is_exported_and_reported(registered_followup):
    results = run_for_features(["rna2"], {"drug_targets": DRUG_TARGETS})
    expected_rows = [["G2", "aspirin"]]
    assert build_followup_files(results)["drugs.csv"].to_numpy().tolist() == expected_rows
    inputs = ReportInputs(make_toy_cohort(), followups={"drugs": results["drugs"]})
    (table,) = build_followups_section(inputs).figures_and_tables
    assert (table.name, table.data.to_numpy().tolist()) == ("drugs_matches", expected_rows)


@pytest.mark.parametrize(
    ("features", "table", "expected_reason"),
    [
        ([], DRUG_TARGETS, "followup.markers.top"),
        (["rna2"], None, "The catalog has no `drug_targets`."),
        (["rna2"], Skipped("The optional file is missing."), "The optional file is missing."),
    ],
)
def test_unmet_requirement_skips_followup(registered_followup, features, table, expected_reason):
    assert expected_reason in run_for_features(features, {"drug_targets": table})["drugs"].reason


def test_reference_without_genes_is_unchanged():
    table = pd.DataFrame({"variant": ["rs1", "rs1"]})
    assert normalize_references({"scores": table}, None)["scores"] is table


def test_references_default_to_absent():
    catalog = DataCatalog.from_config(complete_catalog_entries({}, {}))
    assert [catalog.load(name) for name in REFERENCE_NAMES] == [None] * len(REFERENCE_NAMES)


def test_declared_reader_loads_reference(monkeypatch, tmp_path):
    monkeypatch.setattr(markers, "read_csv", lambda path: pd.read_csv(path), raising=False)
    monkeypatch.setitem(REFERENCE_READERS, "drug_targets", "markers:read_csv")
    monkeypatch.setitem(DEFAULT_TYPES, "drug_targets", "FollowupReference")
    DRUG_TARGETS.to_csv(tmp_path / "drugs.csv", index=False)
    entries = {"drug_targets": (Path("catalog.yml"), {"filepath": str(tmp_path / "drugs.csv")})}
    catalog = DataCatalog.from_config(complete_catalog_entries(entries, {"drug_targets": {}}))
    pd.testing.assert_frame_equal(catalog.load("drug_targets"), DRUG_TARGETS)


def test_default_types_are_exported():
    assert {*DEFAULT_TYPES.values(), "Absent", "Artifact"} <= set(dir(datasets))
    assert all(getattr(datasets, name) for name in datasets.__all__)


def test_registry_and_datasets_import_no_analysis():
    code = "import sys; from omicweave.datasets import DEFAULT_TYPES; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "omicweave.interpretation.followups.registry" in modules
    assert not {"pandas", "scipy", "omicweave.datasets.cohort"} & set(modules)

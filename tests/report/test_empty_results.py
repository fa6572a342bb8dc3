"""The report of one small study, with each result skipped, emptied or set to NaN in turn."""

import html
import re
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from omicweave.association.study import study_associations
from omicweave.core.storable import Skipped
from omicweave.interpretation.followups.association_scan import scan_traits
from omicweave.interpretation.followups.design import FollowupDesign
from omicweave.interpretation.followups.gene_tests import run_gene_tests
from omicweave.interpretation.followups.markers import select_markers
from omicweave.interpretation.replication import run_replication
from omicweave.interpretation.subnetworks import compute_connectedness
from omicweave.parameters.interpretation import (
    FollowupParameters,
    InterpretationParameters,
    ReplicationParameters,
)
from omicweave.parameters.macbxdp import MACBxDPParameters
from omicweave.pipelines.reporting.pipeline import RESULT_DATASETS
from omicweave.preprocessing.ingestion.ingestion_summary import IngestionLog
from omicweave.report.builder import build_report
from omicweave.report.inputs import SKIPPED_NOT_RUN, ReportInputs
from tests.association.helpers import FIXED_HYPERPARAMETERS
from tests.evaluation.helpers import CovariancePredictor, make_splits
from tests.report.browser import open_in_browser
from tests.report.helpers import (
    add_interpretation_results,
    build_prediction_inputs,
    make_cohort_with_unsafe_names,
)

RESULT_GROUPS = (
    ("accounting", "prior"),
    ("metrics", "evaluation"),
    ("biomarkers", "replication"),
    ("subnetworks", "connectedness"),
    ("associations", "weights", "gxe", "association_study"),
    ("followups",),
)
"""Results that one section reads together."""
RESULT_NAMES = [name for group in RESULT_GROUPS for name in group]
ASSOCIATION_PARAMETERS = MACBxDPParameters(
    **FIXED_HYPERPARAMETERS | {"baselines": [], "ablations": []}
)


def add_associations(inputs, splits):
    result = study_associations(inputs.cohort, splits, ASSOCIATION_PARAMETERS)
    return replace(
        inputs,
        associations=result.associations,
        weights=result.weights,
        gxe=result.gxe,
        association_study=result.study,
    )


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    cohort = make_cohort_with_unsafe_names(n=400)
    exposures = pd.DataFrame({"smoking": np.arange(400) % 2.0}, cohort.subjects)
    cohort = replace(cohort, exposures=exposures)
    inputs = add_interpretation_results(
        build_prediction_inputs(cohort), tmp_path_factory.mktemp("references")
    )
    validation = make_cohort_with_unsafe_names(n=100, seed=1)
    validation = replace(validation, subjects="new" + validation.subjects)
    models, markers = {"weave": CovariancePredictor().fit(cohort)}, inputs.biomarkers
    parameters = FollowupParameters()
    marker_set = select_markers(cohort, markers, parameters.markers)
    scans = scan_traits(FollowupDesign(cohort, False), marker_set, parameters.scan)
    locations = pd.DataFrame(
        {"gene": ["G0"], "chromosome": "1", "start": 5_000, "end": 30_000, "build": ""}
    )
    ingestion_log = IngestionLog(
        400, [{"layer": "dna", "subjects_used": 300, "features_with_gene": 30}]
    )
    ingestion_log.record_dropped("dna", "features", 2, "no values")
    return replace(
        add_associations(inputs, make_splits(cohort, 2)),
        accounting=ingestion_log.build_summary(),
        replication=run_replication(
            cohort, validation, models, markers, ReplicationParameters(), InterpretationParameters()
        ),
        connectedness=compute_connectedness(inputs.prior, markers, inputs.subnetworks),
        followups=inputs.followups | {"gene_test": run_gene_tests(scans, parameters, locations)},
    )


@pytest.fixture
def stub_svg_export(monkeypatch):
    """Stub `savefig`, whose layout and rendering dominate the run time; figures are still built."""
    monkeypatch.setattr(Figure, "savefig", write_stub_image)


def write_stub_image(figure, file, format, **options):
    file.write("<svg/>" if format == "svg" else b"png")


def drop_rows(table):
    return table.iloc[:0]


def fill_with_nan(table):
    return table.assign(**dict.fromkeys(table.select_dtypes("floating"), np.nan))


def iter_table_paths(value, path=()):
    if isinstance(value, pd.DataFrame):
        yield path
    elif isinstance(value, dict) or is_dataclass(value):
        for key, child in (value if isinstance(value, dict) else vars(value)).items():
            yield from iter_table_paths(child, (*path, key))


def transform_field(value, path, transform):
    if not path:
        return transform(value)
    key, *subpath = path
    if isinstance(value, dict):
        return value | {key: transform_field(value[key], subpath, transform)}
    return replace(value, **{key: transform_field(getattr(value, key), subpath, transform)})


def select_group(inputs, name):
    """Mark the results outside the group of `name` as skipped."""
    (group,) = (group for group in RESULT_GROUPS if name in group)
    return replace(
        inputs, **{other: SKIPPED_NOT_RUN for other in RESULT_NAMES if other not in group}
    )


def render_text(inputs):
    page = build_report(inputs).html
    body = re.sub(r"(?s)<(script|style)\b.*?</\1>", "", page)
    text = html.unescape(re.sub(r"<[^>]*>", " ", body))
    assert not re.search(r"(?i)\bnan\b|<NA>", text)
    return " ".join(text.split())


def test_result_groups_cover_report_inputs(inputs):
    assert {*RESULT_NAMES, "cohort", "run_record"} == set(RESULT_DATASETS)
    assert set(RESULT_DATASETS) <= {field.name for field in fields(ReportInputs)}
    assert all(list(iter_table_paths(getattr(inputs, name))) for name in RESULT_NAMES)


@pytest.mark.usefixtures("stub_svg_export")
@pytest.mark.parametrize("name", RESULT_NAMES)
def test_skipped_input_is_listed_with_its_reason(inputs, name):
    skipped = replace(select_group(inputs, name), **{name: Skipped("Reason 123.")})
    assert "Reason 123." in build_report(skipped).files["skipped_analyses.csv"]


@pytest.mark.usefixtures("stub_svg_export")
@pytest.mark.parametrize("transform", [drop_rows, fill_with_nan])
@pytest.mark.parametrize("name", RESULT_NAMES)
def test_empty_table_renders(inputs, name, transform, subtests):
    for path in iter_table_paths(getattr(inputs, name), (name,)):
        with subtests.test(".".join(path)):
            selected = select_group(inputs, name)
            if name == "followups":
                selected = replace(selected, followups={path[1]: inputs.followups[path[1]]})
            assert "Skipped analyses" in render_text(transform_field(selected, path, transform))


@pytest.mark.parametrize("transform", [drop_rows, fill_with_nan])
def test_page_loads_with_all_tables_empty(inputs, transform, tmp_path):
    for name in RESULT_NAMES:
        for path in list(iter_table_paths(getattr(inputs, name), (name,))):
            inputs = transform_field(inputs, path, transform)
    report = build_report(inputs)
    assert "weave has no held-out AUC" in report.files["skipped_analyses.csv"]
    assert not {"comparison", "association", "manhattan"} & set(report.previews)
    (tmp_path / "report.html").write_text(report.html, "utf-8")
    with open_in_browser(tmp_path / "report.html") as browser:
        assert browser.collect_errors() == []


@pytest.mark.usefixtures("stub_svg_export")
@pytest.mark.parametrize(
    ("path", "column", "expected"),
    [
        ("biomarkers", "selected", "No marker of weave is significant"),
        ("biomarkers", None, "No method has a feature with non-zero importance."),
        ("replication.markers", "replicated", "0 of 5 markers"),
        ("replication.markers", None, "No marker to test"),
        ("subnetworks.edges", None, "No edge remains after pruning."),
        ("gxe", "selected", "No pair is significant"),
        ("gxe", None, "Ranked interactions: none."),
        ("weights", None, "No variant or feature has a non-zero weight."),
        ("associations", None, "No test set has 5 subjects with both variants"),
        ("evaluation.controls", None, "Not tested"),
    ],
)
def test_negative_result_is_stated(inputs, path, column, expected):
    path = path.split(".")
    transform = (lambda table: table.assign(**{column: False})) if column else drop_rows
    assert expected in render_text(transform_field(select_group(inputs, path[0]), path, transform))


@pytest.mark.usefixtures("stub_svg_export")
def test_nonsignificant_enrichment_exports_only_table(inputs):
    analysis = inputs.followups["pathways"]
    tables = {name: drop_rows(table) for name, table in analysis.tables.items()}
    tables["terms"] = analysis.tables["terms"].assign(significant=False)
    followups = {"pathways": replace(analysis, tables=tables)}
    files = build_report(ReportInputs(inputs.cohort, followups=followups)).files
    assert [name for name in files if name.startswith("pathways")] == ["pathways_terms.csv"]


@pytest.mark.usefixtures("stub_svg_export")
def test_block_without_test_subjects_is_listed_as_skipped(inputs):
    split = make_splits(inputs.cohort, 2)[0]
    split = replace(split, test=split.test[~inputs.cohort.layers["rna"].observed_mask[split.test]])
    result = add_associations(ReportInputs(inputs.cohort), [split])
    assert set(result.associations["block"]) == {"protein"}
    skipped = build_report(result).files["skipped_analyses.csv"]
    assert "Held-out association of rna,No test set has 5 subjects" in skipped

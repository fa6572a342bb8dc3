import csv
import io
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from omicweave.core.cohort import Outcome
from omicweave.core.layer import UnfilteredVariants
from omicweave.core.storable import Skipped
from omicweave.evaluation.comparison import evaluate_runs
from omicweave.evaluation.cross_validation import cross_validate
from omicweave.evaluation.scoring import POOLED_FOLD_INDEX
from omicweave.interpretation.followups.design import FollowupDesign
from omicweave.interpretation.followups.marker_tests import run_mediation_analysis
from omicweave.interpretation.replication import run_replication
from omicweave.parameters.interpretation import (
    FollowupParameters,
    InterpretationParameters,
    ReplicationParameters,
)
from omicweave.parameters.project import ReportingParameters
from omicweave.report.builder import build_report
from omicweave.report.inputs import ReportInputs
from omicweave.report.plots.common import use_report_style
from omicweave.report.sections.followups import build_followups_section
from omicweave.report.sections.markers import build_markers_section
from omicweave.report.sections.methods import build_methods_section
from omicweave.report.sections.replication import build_replication_section
from tests.evaluation.helpers import CovariancePredictor, make_splits
from tests.report.browser import open_in_browser
from tests.report.helpers import (
    FAST_EVALUATION_PARAMETERS,
    FORMULA_INJECTION_NAME,
    SCRIPT_INJECTION_NAME,
    add_interpretation_results,
    build_prediction_inputs,
    make_cohort_with_unsafe_names,
)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return add_interpretation_results(
        build_prediction_inputs(make_cohort_with_unsafe_names(n=400)),
        tmp_path_factory.mktemp("references"),
    )


@pytest.fixture(scope="module")
def report(inputs):
    return build_report(inputs)


@pytest.fixture(scope="module")
def browser(report, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    path.write_text(report.html, "utf-8")
    with open_in_browser(path) as browser:
        yield browser


def get_summary_html(report):
    return report.html[report.html.index('<section id="answer">') : report.html.index("</section>")]


def test_summary_reports_computed_results(inputs, report):
    auc = inputs.metrics.query("method == 'weave' and subjects == 'all' and metric == 'auc'")
    assert f"AUC {auc['mean'].item():.3f}" in get_summary_html(report)
    assert "which is significantly better than chance" in get_summary_html(report)
    assert f"{inputs.biomarkers['selected'].sum()} markers" in get_summary_html(report)
    assert not re.search("simulated|optimistic|No signal", get_summary_html(report))


def test_figures_export_valid_svg_with_csv(report):
    figure_names = {name[:-4] for name in report.files if name.endswith(".svg")}
    assert figure_names >= {
        "comparison",
        "calibration",
        "ablations",
        "subnetwork",
        "manhattan",
        "qq",
    }
    assert figure_names >= {"locus_1", "phewas", "tissue_expression", "mediation_effects"}
    for name in figure_names:
        assert ElementTree.fromstring(report.files[f"{name}.svg"]).tag.endswith("svg")
        assert report.files[f"{name}.csv"].count("\n") > 1
    assert report.previews["comparison"].startswith(b"\x89PNG")


def test_report_contains_no_subject_ids(inputs, report):
    assert inputs.cohort.subjects[0] == "S0000"
    for text in (report.html, *report.files.values()):
        assert not re.search(r"\bS0\d{3}\b", re.sub(r"base64,[^\"]*", "", text))


def test_csv_escapes_formulas(report):
    tables = [text for name, text in report.files.items() if name.endswith(".csv")]
    cells = {cell for text in tables for row in csv.reader(io.StringIO(text)) for cell in row}
    assert f"'{FORMULA_INJECTION_NAME}" in cells
    assert not any(cell.startswith("=") for cell in cells)


def test_skip_reasons_are_listed(report):
    assert "MOGONET,Disabled in this test." in report.files["skipped_analyses.csv"]
    assert "<code>go_terms</code>" in report.html


def test_page_renders_without_errors(browser):
    assert browser.collect_errors() == []
    assert browser.page.inner_text("h1") == "<b>toy</b>"
    assert {SCRIPT_INJECTION_NAME, FORMULA_INJECTION_NAME} <= set(
        browser.page.locator("#marker_list td").all_inner_texts()
    )


def test_marker_table_controls(inputs, browser):
    table = browser.page.locator("#marker_list")
    features = table.locator("tbody td:nth-child(2)")
    table.get_by_role("button", name="Show all").click()
    table.get_by_role("button", name="Score").click()
    scores = inputs.biomarkers.set_index("feature")["score"]
    assert list(scores[features.all_inner_texts()]) == pytest.approx(sorted(scores), rel=1e-5)
    table.get_by_role("searchbox").fill("protein 1+1")
    assert features.all_inner_texts() == [FORMULA_INJECTION_NAME]


def test_network_viewer_controls(browser):
    figure = browser.page.locator("#subnetwork")
    figure.locator("[type=range]").fill("7")
    assert figure.locator(".graph path").count() == 7
    node = figure.locator(".graph g").first
    node.locator("circle").hover()
    assert figure.locator(".node-info").inner_text().startswith(node.text_content())
    assert 0 < figure.locator(".graph path.dimmed").count() < 7
    assert browser.collect_errors() == []


def test_svg_download(browser):
    with browser.page.expect_download() as download:
        browser.page.locator("#comparison").get_by_role("button", name="SVG").click()
    assert ElementTree.parse(download.value.path()).getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("kind", "conclusion"), [("multiclass", "AUC"), ("continuous", "R²"), ("survival", "C-index")]
)
def test_summary_metric_matches_outcome_type(kind, conclusion):
    report = build_report(build_prediction_inputs(make_cohort_with_unsafe_names(kind=kind)))
    assert f'class="conclusion good">{conclusion} ' in get_summary_html(report)
    assert "calibration.svg" in report.files


def test_imbalanced_null_outcome_reports_no_signal():
    cohort = make_cohort_with_unsafe_names(n=400, effect=0)
    imbalanced = Outcome("binary", (np.arange(400) < 20).astype(float), ("control", "case"))
    report = build_report(
        build_prediction_inputs(
            replace(cohort, outcome=imbalanced), methods={"weave": CovariancePredictor()}
        )
    )
    for phrase in ("No signal", "predicts one class", "No marker of weave is significant"):
        assert phrase in get_summary_html(report)
    scores = list(csv.DictReader(io.StringIO(report.files["scores.csv"])))
    assert {"balanced_accuracy", "pr_auc", "brier"} <= set(scores[0])
    assert scores[-1]["method"] == "Null model (prevalence)"
    assert float(scores[-1]["accuracy"]) == pytest.approx(0.95)


def test_replication_counts_primary_method_markers(inputs):
    discovery, validation = inputs.cohort, make_cohort_with_unsafe_names(n=300, seed=1)
    validation = replace(validation, subjects="new" + validation.subjects)
    markers = inputs.biomarkers.copy()
    assert markers["selected"].sum() == 5
    markers.loc[markers["feature"] == "dna0", "method"] = "lasso"
    models = {
        "lasso": CovariancePredictor(0.5).fit(discovery),
        "weave": CovariancePredictor().fit(discovery),
    }
    result = run_replication(
        discovery,
        validation,
        models,
        markers,
        ReplicationParameters(name="MSBB"),
        InterpretationParameters(),
    )
    report = build_report(ReportInputs(discovery, biomarkers=markers, replication=result))
    for phrase in (
        "weave selects 4 markers",
        "4 of 4 markers",
        "independent subjects, weave achieved",
        "Of the 4 markers selected by weave, 4 replicated.",
        "Of 1 that only other methods selected, 1 replicated.",
    ):
        assert phrase in get_summary_html(report)
    assert "(MSBB)" in report.html
    assert "replication_accuracy.svg" in report.files

    partial_result = replace(result, markers=result.markers.query("layer != 'rna'"))
    with use_report_style():
        (answer,) = build_replication_section(replace(inputs, replication=partial_result)).answers
    assert answer.conclusion == "3 of 3 markers"
    assert "5 markers selected by weave, 3 could be tested, and 3 replicated" in answer.text


def test_mediation_figure_labels_clinical_score(inputs):
    cohort = inputs.cohort
    scores = pd.DataFrame({"mmse": cohort.layers["rna"].read()[:, 2]}, cohort.subjects)
    design = FollowupDesign(replace(cohort, scores=scores), adjust_for_exposures=False)
    parameters = FollowupParameters(mediation={"pairs": [["dna0", "mmse"]], "resamples": 100})
    followups = {"mediation": run_mediation_analysis(design, None, parameters, seed=0)}
    with use_report_style():
        figure, _ = build_followups_section(
            ReportInputs(design.cohort, followups=followups)
        ).figures_and_tables
    assert set(figure.data["path"]) == {"dna0 via scores: mmse"}


def test_summary_displays_alerts():
    cohort = replace(make_cohort_with_unsafe_names(), simulated=True)
    page = get_summary_html(
        build_report(
            build_prediction_inputs(
                cohort, FAST_EVALUATION_PARAMETERS.model_copy(update={"test": "plain"})
            )
        )
    )
    assert "This cohort is simulated" in page
    assert "These estimates are optimistically biased" in page


def test_cohort_only_report_is_deterministic():
    skipped = Skipped("The evaluation pipeline has not been run.")
    inputs = ReportInputs(
        make_cohort_with_unsafe_names(),
        metrics=skipped,
        reporting_parameters=ReportingParameters(title="My study"),
    )
    report = build_report(inputs)
    assert skipped.reason in get_summary_html(report)
    assert "<h1>My study</h1>" in report.html
    assert report == build_report(inputs)


@pytest.mark.parametrize(
    ("folds", "n_complete", "design"),
    [
        (5, 12, "1 repetition of 5-fold cross-validation"),
        (40, 120, "1 repetition of cross-validation, with the folds pooled"),
    ],
)
def test_methods_describe_pooled_folds(folds, n_complete, design):
    cohort = make_cohort_with_unsafe_names(n=400)
    complete = np.flatnonzero(cohort.complete_mask)
    incomplete = np.flatnonzero(~cohort.complete_mask)
    cohort = cohort.take(np.sort([*complete[:n_complete], *incomplete[:60]]))
    runs = cross_validate({"weave": CovariancePredictor()}, cohort, make_splits(cohort, folds))
    _, evaluation = evaluate_runs(runs, cohort, FAST_EVALUATION_PARAMETERS)
    assert (evaluation.folds["fold"] == POOLED_FOLD_INDEX).any()
    (paragraph,) = build_methods_section(ReportInputs(cohort, evaluation=evaluation)).blocks
    assert design in paragraph.text
    assert "were compared" not in paragraph.text


def test_fdr_level_is_not_rounded(inputs):
    low_fdr_inputs = replace(inputs, interpretation_parameters=InterpretationParameters(fdr=0.025))
    with use_report_style():
        assert "rate of 2.5%" in build_markers_section(low_fdr_inputs).answers[0].text


def test_methods_describe_variant_preprocessing(inputs):
    def get_methods_text(dna):
        cohort = replace(inputs.cohort, layers={"dna": dna})
        return build_methods_section(replace(inputs, cohort=cohort)).blocks[0].text

    unprocessed = inputs.cohort.layers["dna"]
    features = unprocessed.features.assign(frequency=0.3)
    dna = replace(unprocessed, features=features, loadings=features[[]].assign(PC1=0.1))
    steps = "for quality control of SNPs and genotype principal components"
    filtered = replace(dna, unfiltered=UnfilteredVariants(features, dna.columns, 0.01, 0.9))
    assert f"training subjects were used {steps}" in get_methods_text(filtered)
    assert f"blinded to the outcome, {steps}" in get_methods_text(dna)
    assert "quality control" not in get_methods_text(unprocessed)

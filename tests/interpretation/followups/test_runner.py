from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

from omicweave.core.errors import UserError
from omicweave.core.storable import Skipped
from omicweave.core.storage import store
from omicweave.interpretation.followups.markers import select_markers
from omicweave.interpretation.followups.references import normalize_references
from omicweave.interpretation.followups.registry import FOLLOWUPS
from omicweave.interpretation.followups.results import FollowupResult, build_followup_files
from omicweave.interpretation.followups.runner import run_followup_analyses
from omicweave.io.references.associations import read_eqtls, read_gwas_atlas, read_gwas_catalog
from omicweave.io.references.expression_atlases import (
    read_developmental_expression,
    read_tissue_expression,
)
from omicweave.io.references.gene_names import GeneSymbolResolver
from omicweave.io.references.gene_sets import read_disease_genes, read_gene_sets
from omicweave.io.references.genome_annotations import read_gene_locations
from omicweave.parameters.interpretation import FollowupParameters, MarkerParameters
from omicweave.parameters.simulation import Simulation
from omicweave.simulate import simulate_study, write_study
from tests.toy import make_toy_cohort, make_toy_prior

SIMULATION_PARAMETERS = Simulation(shape="small", subjects=600)
FAST_SETTINGS = FollowupParameters(
    mediation={"resamples": 100, "max_pairs": 2}, scan={"threshold": 1e-4}
)


def make_biomarkers(markers, method="weave", selected=True):
    rank = markers.groupby("layer").cumcount() + 1
    return markers[["layer", "feature"]].assign(method=method, rank=rank, selected=selected)


def run_for_features(cohort, *features, references=None, settings=FAST_SETTINGS):
    marker_set = select_markers(cohort, None, MarkerParameters(features=list(features)))
    return run_followup_analyses(cohort, marker_set, references or {}, settings)


@pytest.fixture(scope="module")
def simulation():
    return simulate_study(SIMULATION_PARAMETERS)


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    write_study(root, SIMULATION_PARAMETERS)
    directory = root / "followup"
    return normalize_references(
        {
            "gene_sets": read_gene_sets(directory / "pathways.gmt"),
            "go_terms": read_gene_sets(directory / "go.gmt"),
            "disease_genes": read_disease_genes(directory / "disease_genes.tsv"),
            "eqtls": read_eqtls(directory / "eqtls"),
            "gwas_catalog": read_gwas_catalog(directory / "gwas_catalog.tsv"),
            "gwas_atlas": read_gwas_atlas(directory / "gwas_atlas"),
            "tissue_expression": read_tissue_expression(directory / "tissue_expression.gct"),
            "developmental_expression": read_developmental_expression(directory / "brainspan"),
            "gene_locations": read_gene_locations(root / "reference/genes.loc"),
        },
        None,
    )


def run_for_causal_markers(simulation, references, kind):
    cohort = simulation.discovery.to_cohort(kind)
    causal = simulation.markers.query("kind != 'indirect'")
    marker_set = select_markers(
        cohort,
        make_biomarkers(causal),
        MarkerParameters(),
        None,
        None,
        references["gene_locations"],
    )
    return run_followup_analyses(cohort, marker_set, references, FAST_SETTINGS)


@pytest.fixture(scope="module")
def followups(simulation, references):
    return run_for_causal_markers(simulation, references, "binary")


def test_all_analyses_run_on_simulated_references(followups):
    assert list(followups) == list(FOLLOWUPS)
    assert all(isinstance(result, FollowupResult) for result in followups.values())
    empty = {name for name, table in build_followup_files(followups).items() if table.empty}
    assert {name for name in empty if "_map_" not in name} == set()


def test_reuse_of_selection_subjects_is_flagged(followups):
    flagged = {key for key, result in followups.items() if result.uses_selection_subjects}
    assert flagged == {"correlations", "anova", "mediation"}
    for key in flagged:
        table = next(iter(followups[key].tables.values()))
        assert set(table["tested_on"]) == {"the feature selection sample"}


def test_results_round_trip_without_subject_ids(simulation, followups, tmp_path):
    store.save(followups, tmp_path / "followups")
    restored = build_followup_files(store.load(tmp_path / "followups"))
    for name, table in build_followup_files(followups).items():
        assert restored[name].to_csv() == table.to_csv()
        assert simulation.discovery.clinical.index[0] not in table.to_csv()


def test_scan_recovers_causal_locus(simulation, followups):
    tables, blocks = followups["scan"].tables, simulation.ground_truth.genome.variants["locus"]
    top_locus = tables["loci"].sort_values("p_value").iloc[0]
    assert blocks[top_locus["lead"]] in set(blocks[simulation.ground_truth.locus_effects.index])
    region = tables["regions"].query("trait == @top_locus.trait and lead == @top_locus.lead")
    assert region.set_index("feature").loc[top_locus["lead"], "r2"] == pytest.approx(1, abs=1e-4)
    assert tables["qq"]["observed"].max() == pytest.approx(-np.log10(top_locus["p_value"]))
    assert tables["traits"]["model"].tolist() == ["logistic", "linear", "linear"]


def test_eqtl_slopes_refer_to_counted_allele(simulation, references):
    cohort = simulation.discovery.to_cohort()
    true_eqtls = simulation.ground_truth.eqtls.set_index("variant")
    layer = cohort.layers["dna"]
    column_swap = {"counted_allele": "other_allele", "other_allele": "counted_allele"}
    swapped = replace(layer, features=layer.features.rename(columns=column_swap))
    for dna, sign in ((layer, 1), (swapped, -1)):
        cohort = replace(cohort, layers={"dna": dna})
        matches = run_for_features(cohort, *true_eqtls.index[:20], references=references)[
            "eqtl"
        ].tables["eqtls"]
        matches = matches.dropna().merge(
            true_eqtls.reset_index(names="feature"), on=["feature", "gene"]
        )
        assert len(matches) > 10
        np.testing.assert_allclose(matches["slope_x"], sign * matches["slope_y"], rtol=1e-3)


@pytest.mark.parametrize("kind", ["multiclass", "continuous", "survival"])
def test_analyses_support_outcome_kind(simulation, references, kind):
    followups = run_for_causal_markers(simulation, references, kind)
    skipped = [key for key, result in followups.items() if isinstance(result, Skipped)]
    assert skipped == ([] if kind == "multiclass" else ["anova"])
    assert len(followups["mediation"].tables["effects"]) == (4 if kind == "multiclass" else 2)
    assert followups["gene_test"].tables["genes"]["p_value"].between(0, 1).all()


def test_marker_tests_match_statsmodels():
    cohort = make_toy_cohort(kind="multiclass")
    age = np.random.default_rng(0).normal(70, 5, len(cohort))
    cohort = replace(cohort, covariates=pd.DataFrame({"age": age}, cohort.subjects))
    followups = run_for_features(cohort, "dna0", "rna2")
    snp, rna = cohort.layers["dna"].read()[:, 0], cohort.layers["rna"].read()[:, 2]
    table = pd.DataFrame(
        {"snp": snp, "rna": rna, "age": age, "y": cohort.outcome.values}, dtype=float
    )

    ols, pair = (
        smf.ols("rna ~ snp + age", table).fit(),
        followups["correlations"].tables["pairs"].iloc[0],
    )
    r = ols.tvalues["snp"] / np.sqrt(ols.tvalues["snp"] ** 2 + ols.df_resid)
    assert (pair.n, pair.r, pair.p_value) == pytest.approx(
        (ols.nobs, r, ols.pvalues["snp"]), rel=1e-4
    )

    expected = anova_lm(smf.ols("rna ~ C(y) + age", table).fit(), typ=2).loc["C(y)", "PR(>F)"]
    tests, groups = (t.query("feature == 'rna2'") for t in followups["anova"].tables.values())
    assert tests["p_value"].item() == pytest.approx(expected, rel=1e-4)
    by_class = table.dropna(subset="rna").groupby("y")["rna"]
    np.testing.assert_allclose(groups[["mean", "sd"]], by_class.agg(["mean", "std"]))


def test_small_class_summary_is_suppressed():
    cohort = make_toy_cohort(kind="multiclass", missing=0)
    values = np.where(np.arange(len(cohort)) < 3, 2, cohort.outcome.values % 2)
    cohort = replace(cohort, outcome=replace(cohort.outcome, values=values))
    groups = run_for_features(cohort, "rna2")["anova"].tables["groups"].set_index("group")
    assert groups.loc["high", "n"] == 3
    assert groups.loc["high", "mean":].isna().all()


def test_skipped_analyses_report_reason(references):
    cohort = make_toy_cohort()
    reasons = {
        key: getattr(result, "reason", "")
        for key, result in run_for_features(cohort, "rna2").items()
    }
    assert reasons["pathways"] == "The catalog has no `gene_sets`."
    assert reasons["gene_test"] == "The catalog has no `gene_locations`."
    assert "both a variant and a non-variant" in reasons["correlations"]
    assert "followup.mediation.pairs" in reasons["mediation"]
    assert reasons["phewas"] == "The catalog has no `gwas_catalog` or `gwas_atlas`."

    no_markers = run_for_features(cohort, references=references)
    assert {key for key, result in no_markers.items() if isinstance(result, FollowupResult)} == {
        "scan"
    }
    assert "followup.markers.top" in no_markers["pathways"].reason

    unmatched = run_for_features(cohort, "dna0", "rna2", references=references)
    assert "gene symbols" in unmatched["pathways"].reason
    assert "genome build" in unmatched["eqtl"].reason
    assert "expression table" in unmatched["tissue_expression"].reason
    assert unmatched["phewas"].tables["associations"].empty


def test_phenotypes_are_scanned_without_outcome():
    cohort = replace(make_toy_cohort(), outcome=None)
    assert "followup.scan.phenotypes" in run_for_features(cohort)["scan"].reason
    followups = run_for_features(
        cohort, "dna0", "rna2", settings=FollowupParameters(scan={"phenotypes": ["rna:rna1"]})
    )
    assert followups["scan"].tables["traits"]["trait"].tolist() == ["rna1"]
    assert followups["scan"].tables["loci"].empty
    assert followups["mediation"] == Skipped("The study has no outcome.")


def test_mediation_uses_requested_pairs():
    settings = FollowupParameters(mediation={"pairs": [["dna0", "rna2"]], "resamples": 100})
    effects = run_for_features(make_toy_cohort(), settings=settings)["mediation"].tables["effects"]
    assert effects[["variant", "mediator"]].to_numpy().tolist() == [["dna0", "rna2"]]


def test_misspelled_feature_is_rejected():
    with pytest.raises(
        UserError, match=r"followup\.markers\.features.*'rma2'.*did you mean 'rna2'"
    ):
        run_for_features(make_toy_cohort(), "rma2")


def test_enrichment_background_depends_on_method():
    cohort, prior = make_toy_cohort(), make_toy_prior()
    nodes = prior.nodes[prior.nodes["gene"].isin(["G0", "G1", "G2"])]
    prior = replace(prior, nodes=nodes, edges=prior.edges[:0])
    features = pd.DataFrame({"layer": "rna", "feature": ["rna2", "rna1"]})
    rows = [
        make_biomarkers(features, method, [True, False])
        for method in ("weave", "transfuse", "lasso")
    ]
    marker_set = select_markers(cohort, pd.concat(rows), MarkerParameters(top=2), nodes[-2:], prior)
    sizes = {
        name: (len(q.genes), len(q.background_genes))
        for name, q in marker_set.enrichment_queries.items()
    }
    assert sizes == {"weave": (2, 20), "transfuse": (2, 3), "subnetwork": (2, 3)}
    assert marker_set.markers.set_index("feature")["chosen_by"].to_dict() == {
        "protein1": "subnetwork",
        "protein2": "subnetwork",
        "rna2": "weave, transfuse",
        "rna1": "weave (top), transfuse (top)",
    }


def test_reference_symbols_are_normalized():
    gene_sets = pd.DataFrame({"term_id": "a", "term": "a", "gene": ["PVRL2", "NECTIN2", "C9orf72"]})
    expression = pd.DataFrame({"Liver": [1, 2, 3]}, ["PVRL2", "NECTIN2", "Apoe"])
    normalized = normalize_references(
        {"gene_sets": gene_sets, "tissue_expression": expression},
        GeneSymbolResolver({"PVRL2": "NECTIN2"}),
    )
    assert normalized["gene_sets"]["gene"].tolist() == ["NECTIN2", "C9ORF72"]
    assert normalized["tissue_expression"]["Liver"].to_dict() == {"NECTIN2": 2, "APOE": 3}


@pytest.mark.parametrize(
    ("methods", "expected"),
    [
        (["lasso", "weave", "macbxdp", "smcca"], "weave, macbxdp"),
        (["lasso", "custom"], "lasso, custom"),
        (["lasso", "macbxdp", "smcca"], "lasso, macbxdp"),
        (["macbxdp", "smcca"], "macbxdp"),
        (["smcca"], "smcca"),
    ],
)
def test_followup_falls_back_to_baselines(methods, expected):
    features = pd.DataFrame({"layer": ["rna"], "feature": "rna2"})
    rows = pd.concat(make_biomarkers(features, method) for method in methods)
    assert (
        select_markers(make_toy_cohort(), rows, MarkerParameters()).markers["chosen_by"].item()
        == expected
    )


def test_missing_requested_method_logs_warning(caplog):
    rows = make_biomarkers(pd.DataFrame({"layer": ["rna"], "feature": "rna2"}), "lasso")
    assert select_markers(make_toy_cohort(), rows, MarkerParameters(methods=["laso"])).markers.empty
    assert "has no 'laso'; its methods are lasso" in caplog.text

"""A prior graph is rebuilt in each fold, however it was copied."""

import pickle
from copy import deepcopy

import pandas as pd
import pytest
from sklearn.base import clone

import omicweave as ow
from omicweave.core.storage import store
from omicweave.evaluation.cross_validation import cross_validate
from omicweave.parameters.preprocessing import IngestionParameters
from omicweave.preprocessing.ingestion.folds import make_folds
from tests.preprocessing.ingestion.helpers import make_clinical_table, make_mutation_table

INTERACTIONS = pd.DataFrame([("APP", "VHL"), ("APP", "TTN"), ("APP", "RARE1"), ("EGF", "EGFR")])


@pytest.fixture(scope="module")
def cohort():
    """VHL passes the mutation rate filter in some folds only, and RARE1 in none."""
    table = make_mutation_table(TTN=range(40), VHL=range(0, 18, 2), APP=range(0, 30, 3), RARE1=[7])
    parameters = IngestionParameters(min_mutation_rate=0.25)
    return ow.cohort_from_frames(
        make_clinical_table(), {"dna": (table, "variant")}, ingestion=parameters, outcome="status"
    )


def get_variant_names(prior):
    return set(prior.nodes.query("role == 'variant'")["feature"])


def save_then_load(value, directory):
    store.save(value, directory)
    return store.load(directory)


@pytest.mark.parametrize(
    "copy_prior",
    [
        pytest.param(lambda prior, _: prior, id="original"),
        pytest.param(lambda prior, _: clone(ow.GraphNet(prior)).prior, id="clone"),
        pytest.param(lambda prior, _: deepcopy(prior), id="deepcopy"),
        pytest.param(lambda prior, _: pickle.loads(pickle.dumps(prior)), id="pickle"),
        pytest.param(save_then_load, id="saved"),
    ],
)
def test_compare_builds_graph_per_fold(cohort, copy_prior, tmp_path):
    prior = copy_prior(ow.build_prior(cohort, INTERACTIONS), tmp_path)
    fold_variants = []

    class RecordingGraphNet(ow.GraphNet):
        def _fit(self, training, designs):
            fold_variants.append(get_variant_names(self.prior))
            assert fold_variants[-1] == set(training.layers["dna"].features.index)
            assert self.prior.sources is None
            super()._fit(training, designs)

    ow.compare(cohort, {"graphnet": RecordingGraphNet(prior)})
    assert "VHL" in set.union(*fold_variants) - get_variant_names(prior)


def test_sources_omit_unrelated_interactions(cohort):
    pairs = ow.build_prior(cohort, INTERACTIONS).sources.pairs
    assert set(pairs["gene"]) == {"APP", "VHL", "TTN", "RARE1"}


def test_saved_model_omits_reference_data(cohort, tmp_path):
    prior = ow.build_prior(cohort, INTERACTIONS, splits=make_folds(cohort))
    loaded = save_then_load(ow.GraphNet(prior).fit(cohort), tmp_path)
    assert loaded.prior.sources is loaded.prior.fold_graphs is None
    assert "RARE1" not in (tmp_path / store.STRUCTURE_FILE).read_text()


def test_prior_without_sources_logs_warning(cohort, caplog):
    prior = ow.build_prior(cohort, INTERACTIONS).get_for_split(None)
    cross_validate({"graphnet": ow.GraphNet(prior)}, cohort, make_folds(cohort, 2))
    assert "all folds use the same graph" in caplog.text

import pytest

from omicweave.association.estimators import MACBxDP
from omicweave.parameters.simulation import Simulation
from omicweave.predict import read_new_subjects
from omicweave.simulate import write_study
from tests.predict.helpers import build_training_cohort, fit_fast_weave, load_inputs


@pytest.fixture(scope="session")
def study_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    write_study(directory, Simulation(shape="small", new_subjects=40))
    return directory


@pytest.fixture(scope="session")
def new_directory(study_directory):
    return study_directory / "new"


@pytest.fixture(scope="session")
def training_cohort(study_directory):
    return build_training_cohort(study_directory)


@pytest.fixture(scope="session")
def model(training_cohort):
    return fit_fast_weave(training_cohort, network={"epochs": 3})


@pytest.fixture(scope="session")
def association_model(training_cohort):
    grids = {"variant_penalty": 0.4, "interaction_penalty": 0.3, "block_penalty": 0.3}
    return MACBxDP(grids | {"decorrelation": 0, "inner_folds": 2}).fit(training_cohort).model_


@pytest.fixture(scope="session")
def new_cohort(model, new_directory):
    subjects, layers = load_inputs(new_directory)
    return read_new_subjects([model.schema_], layers, subjects)

import pickle

import pytest

from omicweave.core.errors import UserError
from omicweave.parameters.catalog_options import LayerOptions, SubjectOptions
from omicweave.parameters.evaluation import EvaluationParameters
from omicweave.parameters.project import ProjectParameters
from omicweave.parameters.simulation import Simulation
from omicweave.parameters.validation import validate_parameters


@pytest.mark.parametrize(
    ("parameters_class", "values", "expected"),
    [
        (EvaluationParameters, {"folds": 1}, "folds: Input should be greater than or equal to 2"),
        (EvaluationParameters, {"folds": "a\nb"}, "(got 'a\\nb')."),
        (EvaluationParameters, {"fods": 3}, "fods: unknown key. Did you mean 'folds'?"),
        (EvaluationParameters, {"methods": "lasso"}, "methods: expected a list, such as [lasso]."),
        (Simulation, {"genes": 20}, "peptides may not exceed genes."),
        (LayerOptions, {}, "add the key 'role'."),
        (SubjectOptions, {"join": [{"filepath": "a", "mach": "b"}]}, "join.0.mach: unknown key."),
        (ProjectParameters, {"evaluation": {"fods": 3}}, "evaluation.fods: unknown key. Did you"),
        (ProjectParameters, {"evaluation": 3}, "such as `folds: ...` (got 3)."),
        (ProjectParameters, {"evaluation": {1: 2}}, "unknown key. Expected one of: folds, "),
        (ProjectParameters, {"seed": -1, "compute": {"workers": 0}}, "-1). compute.workers: "),
    ],
)
def test_invalid_value_raises_one_line_user_error(parameters_class, values, expected):
    with pytest.raises(UserError) as constructed:
        parameters_class(**values)
    with pytest.raises(UserError) as validated:
        parameters_class.model_validate(values)
    message = str(pickle.loads(pickle.dumps(constructed.value)))
    assert message == str(validated.value)
    assert message.startswith(f"{parameters_class.__name__}: ")
    assert expected in message
    assert "\n" not in message


def test_model_validate_accepts_instance_dict_or_none():
    parameters = EvaluationParameters(folds=3)
    assert EvaluationParameters.model_validate(parameters) is parameters
    assert EvaluationParameters.model_validate({"folds": 3}) == parameters
    assert EvaluationParameters.model_validate(None) == EvaluationParameters()
    with pytest.raises(UserError, match="EvaluationParameters: expected keys"):
        EvaluationParameters.model_validate(Simulation())


def test_project_error_names_source_file():
    values = {"evaluation": {"folds": 1}}
    with pytest.raises(UserError, match=r"^b.yml: evaluation.folds: Input .* \(got 1\).$"):
        validate_parameters(values, {"a.yml": {"evaluation": {"repeats": 2}}, "b.yml": values})

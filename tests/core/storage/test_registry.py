"""Type tags, type versions and field validation."""

import importlib
import inspect
import json
import pkgutil

import pytest

import omicweave
from omicweave.core.errors import UserError
from omicweave.core.storable import Skipped, Storable
from omicweave.core.storage import migrations, registry, store
from omicweave.models.linear.estimators import Ridge
from omicweave.parameters.models import TuningParameters
from tests.toy import make_toy_cohort

UNTAGGED_CLASSES = {
    "BedFile",  # has a dedicated encoding
    "ScikitLearn",  # holds a third-party estimator
    "InnerFoldNetwork",  # only its fitted networks are kept
    # base classes
    "BaseTreePredictor",
    "BaseGraphRegularizedPredictor",
    "BaseLinearPredictor",
    "BaseNetworkPredictor",
    "BaseSparseCCA",
    "ConfigurableEstimator",
    "Predictor",
    "Storable",
    "TunedPredictor",
}


def replace_in_structure(directory, old, new):
    path = directory / store.STRUCTURE_FILE
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.fixture(scope="module")
def ridge():
    return Ridge(TuningParameters(inner_folds=2)).fit(make_toy_cohort(40))


@pytest.mark.parametrize("tag", registry.STORED_TYPES)
def test_tag_resolves_to_its_class(tag):
    assert registry.get_type_tag(registry.import_stored_class(tag, 1)) == tag


def test_storable_classes_have_tags():
    module_names = [
        module.name for module in pkgutil.walk_packages(omicweave.__path__, "omicweave.")
    ]
    storable_classes = {
        member
        for name in module_names
        for _, member in inspect.getmembers(importlib.import_module(name), inspect.isclass)
        if issubclass(member, Storable)
    }
    tagged_classes = {registry.import_stored_class(tag, 1) for tag in registry.STORED_TYPES}
    assert {member.__name__ for member in storable_classes - tagged_classes} == UNTAGGED_CLASSES


def test_earlier_type_versions_have_migrations():
    expected = {
        (tag, version)
        for tag, stored_type in registry.STORED_TYPES.items()
        for version in range(1, stored_type.version)
    }
    assert set(migrations.FIELD_MIGRATIONS) == expected
    assert {tag for tag, _ in migrations.UNTAGGED_TYPES.values()} <= set(registry.STORED_TYPES)


def test_saved_file_has_no_import_path(ridge, tmp_path):
    store.save(ridge, tmp_path)
    assert "omicweave." not in (tmp_path / store.STRUCTURE_FILE).read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"scaler_"', '"standardizer_"', "'ridge', field 'standardizer_' is not declared"),
        ('"intercepts"', '"offsets"', "'linear_model', field 'offsets' is not declared"),
        ('["kind", "binary"], ', "", "'link', field 'kind' is missing"),
        ('["kind", "binary"]', '["kind", "ordinal"]', "field 'kind' cannot be a str"),
        ('["inner_folds", 2]', '["inner_folds", 0]', "inner_folds: Input should be"),
        ('["ridge", 1,', '["ridge", 99,', "version 99 of type 'ridge'. Upgrade omicweave"),
        ('["ridge", 1,', '["pathlib:Path", 1,', "type 'pathlib:Path'. Upgrade omicweave"),
    ],
)
def test_invalid_object_is_rejected(ridge, tmp_path, old, new, message):
    store.save(ridge, tmp_path)
    replace_in_structure(tmp_path, old, new)
    with pytest.raises(UserError, match=message):
        store.load(tmp_path)


@pytest.mark.parametrize("class_path", ["pathlib:Path", "omicweave.core.errors:UserError"])
def test_untagged_object_of_unknown_class_is_rejected(tmp_path, class_path):
    store.save(Skipped("None."), tmp_path)
    replace_in_structure(
        tmp_path, '"tagged": ["skipped", 1,', f'"object": {json.dumps([class_path])[:-1]},'
    )
    with pytest.raises(UserError, match="not written by omicweave"):
        store.load(tmp_path)


def test_field_migrations_run_in_version_order(tmp_path, monkeypatch):
    store.save(Skipped("v1"), tmp_path)
    stored_type = registry.STORED_TYPES["skipped"]._replace(version=3)
    monkeypatch.setitem(registry.STORED_TYPES, "skipped", stored_type)
    for version in (1, 2):
        monkeypatch.setitem(
            migrations.FIELD_MIGRATIONS,
            ("skipped", version),
            lambda fields, version=version: {"reason": f"{fields['reason']} v{version + 1}"},
        )
    assert store.load(tmp_path) == Skipped("v1 v2 v3")

import pytest

from omicweave.core.storable import Skipped
from omicweave.pipeline_registry import register_pipelines
from omicweave.pipelines.node_factory import create_node
from tests.project_helpers import make_config_loader

FIRST, SECOND = Skipped("First."), Skipped("Second.")


def swap_values(left, right):
    return right, left


@pytest.mark.parametrize("inputs", [["a", "b"], {"right": "b", "left": "a"}])
@pytest.mark.parametrize(
    ("required", "values", "expected"),
    [
        (["a"], (1, 2), (2, 1)),
        (["a"], (FIRST, 2), (FIRST, FIRST)),
        (["a"], (1, SECOND), (SECOND, 1)),
        (["b", "a"], (FIRST, SECOND), (SECOND, SECOND)),
    ],
)
def test_skipped_required_input_propagates(inputs, required, values, expected):
    node = create_node(swap_values, inputs, ["x", "y"], required)
    assert node.run({"a": values[0], "b": values[1]}) == {"x": expected[0], "y": expected[1]}


def test_skipped_result_is_broadcast():
    def skip_step(value):
        return FIRST

    assert create_node(skip_step, ["a"], ["x", "y"]).run({"a": 1}) == {"x": FIRST, "y": FIRST}
    assert create_node(skip_step, ["a"], "x").run({"a": 1}) == {"x": FIRST}


def test_input_count_is_validated():
    with pytest.raises(TypeError, match="swap_values"):
        create_node(swap_values, ["a"], "x")


def test_in_memory_datasets_are_private_to_their_pipeline():
    catalog, pipelines = make_config_loader("demo")["catalog"], register_pipelines()
    in_memory = {name for name, entry in catalog.items() if entry["type"] == "MemoryDataset"}
    assert in_memory
    assert not any(catalog[name]["metadata"]["kedro-viz"]["preview"] for name in in_memory)
    for pipeline in pipelines.values():
        assert pipeline.all_outputs() <= catalog.keys()
        assert in_memory.isdisjoint(pipeline.inputs() | pipeline.outputs())


def test_association_results_are_saved_before_predictors_train():
    """Otherwise an interruption during training would also lose the in-memory sparse CCA fits."""
    nodes = register_pipelines()["__default__"].nodes
    namespaces = [node.namespace for node in nodes if "gpu" in node.tags]
    assert set(namespaces[: namespaces.count("macbxdp")]) == {"macbxdp"}

import doctest
import inspect
import re
from pathlib import Path

import pytest

import omicweave
from docs import write_api_reference, write_parameters
from tests.toy import make_toy_cohort

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES_WITH_EXAMPLES = [
    page
    for page in PAGES
    if PYTHON_BLOCK.search(page.read_text("utf-8"))
    # running.md submits SLURM jobs, and architecture.md shows fragments of source files.
    and page.name not in ("running.md", "architecture.md")
]
COST_REDUCTIONS = {"permutations=199": "permutations=3", "n_jobs=-1": "n_jobs=1"}


def test_parameter_reference_and_base_files_are_current():
    files = write_parameters.render_files()
    assert set(ROOT.glob("conf/base/parameters*")) == files.keys() - {write_parameters.PAGE}
    for path, expected in files.items():
        assert path.read_text("utf-8") == expected, "run: python docs/write_parameters.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_api_reference_is_current():
    actual = write_api_reference.PAGE.read_text("utf-8")
    assert actual == write_api_reference.render_page(), "run: make docs"


def test_numpydoc_sections_are_converted_to_markdown():
    docstring = (
        "Add numbers.\n\n"
        "Parameters\n----------\nleft, right : int\n    The two\n    operands.\n\n"
        "Returns\n-------\nint\n\n"
        "Examples\n--------\n>>> add(1, 2)\n3"
    )
    assert write_api_reference.render_docstring(docstring).split("\n\n") == [
        "Add numbers.",
        "**Parameters**",
        "- `left, right` (`int`): The two operands.",
        "**Returns**",
        "- `int`",
        "**Examples**",
        "```pycon\n>>> add(1, 2)\n3\n```",
    ]


@pytest.fixture(scope="module")
def example_variables():
    """The variables that the examples use without defining them."""
    cohort = make_toy_cohort(80)
    results = omicweave.compare(cohort, {"weave": omicweave.Ridge()}, folds=2)
    return {"cohort": cohort, "training_cohort": cohort, "predictions": results.predictions}


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_python_examples_run(page, example_variables, tmp_path, monkeypatch):
    """Run the examples of one page in order, in one namespace."""
    monkeypatch.chdir(tmp_path)
    source = "\n".join(PYTHON_BLOCK.findall(page.read_text("utf-8")))
    for argument, replacement in COST_REDUCTIONS.items():
        source = source.replace(argument, replacement)
    exec(compile(source, page.name, "exec"), dict(example_variables))


# The example of open_catalog requires a finished `kedro run`.
@pytest.mark.parametrize("name", [name for name in omicweave.__all__ if name != "open_catalog"])
def test_docstring_examples_pass(name):
    value = getattr(omicweave, name)
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(value, globs=vars(inspect.getmodule(value))):
        runner.run(example)
    assert runner.failures == 0

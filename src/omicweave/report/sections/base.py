"""Declaration of a report section and of the results that it requires."""

from collections.abc import Callable, Sequence
from functools import wraps

from omicweave.report.document import ReportSection, SummaryAnswer
from omicweave.report.inputs import ReportInputs

type SectionBuilder = Callable[[ReportInputs], ReportSection]


class EmptyResultError(Exception):
    """A required result has nothing to display; the message is the skip reason."""


def define_section(
    anchor: str,
    title: str,
    requires: Sequence[str] = (),
    get_question: Callable[[ReportInputs], str | None] = lambda _: None,
) -> Callable[[Callable[..., None]], SectionBuilder]:
    """Convert `function(section, inputs, *results)`, which fills `section`, to a section builder.

    If a required result is skipped, or `function` raises `EmptyResultError`, the section holds only
    the reason, which the report lists among the skipped analyses.

    Parameters
    ----------
    anchor, title : str
        HTML anchor and heading of the section.
    requires : sequence of str, default=()
        Fields of `ReportInputs`, whose values are passed as `results`.
    get_question : callable, optional
        Returns the question that the summary answers with the reason, if the section is skipped.
    """

    def decorate(function: Callable[..., None]) -> SectionBuilder:
        @wraps(function)
        def build_section(inputs: ReportInputs) -> ReportSection:
            section, reasons = ReportSection(anchor, title), inputs.skip_reasons
            if reason := next((reasons[name] for name in requires if name in reasons), None):
                conclusion = "Not run"
            else:
                try:
                    function(section, inputs, *(getattr(inputs, name) for name in requires))
                except EmptyResultError as error:
                    conclusion, reason = "No result", str(error)
                else:
                    return section
            question = get_question(inputs)
            answers = [SummaryAnswer(question, conclusion, "neutral", reason)] if question else []
            return ReportSection(anchor, title, answers=answers, skip_reasons={title: reason})

        return build_section

    return decorate

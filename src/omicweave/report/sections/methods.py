"""Report sections on the skipped analyses and on the statistical methods."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from omicweave.association.results import AssociationStudy
from omicweave.core.cohort import Cohort
from omicweave.core.formatting import format_count
from omicweave.core.storable import get_skip_reasons
from omicweave.evaluation.results import EvaluationResult
from omicweave.evaluation.scoring import POOLED_FOLD_INDEX
from omicweave.interpretation.followups.registry import FOLLOWUPS
from omicweave.interpretation.followups.results import FollowupResults
from omicweave.parameters.methods import METHODS
from omicweave.report.document import DefinitionList, Paragraph, ReportSection, ReportTable
from omicweave.report.formatting import format_list, get_method_label
from omicweave.report.inputs import ReportInputs
from omicweave.stats.disclosure import MIN_SUBJECTS

_TEST_DESCRIPTIONS = {
    "corrected": "the corrected resampled t-test (Nadeau and Bengio, doi:10.1023/A:1024068626366)",
    "plain": "an uncorrected paired t-test over folds, which is anti-conservative",
    "bootstrap": "a paired bootstrap of the test subjects",
}


def build_skipped_section(sections: list[ReportSection]) -> ReportSection:
    """Build the section that lists the analyses skipped in `sections`, grouped by reason."""
    section = ReportSection("skipped", "Skipped analyses")
    titles_by_reason: dict[str, list[str]] = {}
    for source in sections:
        for title, reason in source.skip_reasons.items():
            titles_by_reason.setdefault(reason, []).append(title)
    titles = map(format_list, titles_by_reason.values())
    rows = pd.DataFrame({"what": titles, "why": list(titles_by_reason)})
    if rows.empty:
        section.add_blocks(Paragraph("No method or analysis was skipped."))
    else:
        section.add_blocks(ReportTable("skipped_analyses", "Reasons for skipping", "", rows))
    return section


def build_methods_section(inputs: ReportInputs) -> ReportSection:
    """Build the methods paragraph and the provenance tables."""
    section = ReportSection("methods", "Methods")
    section.add_blocks(Paragraph(" ".join(_iter_method_sentences(inputs))))
    if not (record := inputs.run_record):
        return section
    flat_parameters = pd.json_normalize(record["parameters"]).iloc[0]
    values = flat_parameters.map(lambda value: json.dumps(value, ensure_ascii=False, default=str))
    parameters = pd.DataFrame({"parameter": values.index, "value": values.to_numpy()})
    checksums = pd.DataFrame(record["inputs"].items(), columns=["input", "SHA-256"])
    section.add_blocks(
        ReportTable("parameters", "Parameters", "Includes defaults.", parameters, True),
        DefinitionList("Software versions", record["versions"]),
        ReportTable("inputs", "Input checksums", "", checksums, collapsed=True),
    )
    return section


def _describe_design(folds: pd.DataFrame) -> str:
    folds = folds[folds["subjects"] == "all"]  # complete cases may be pooled separately
    repetitions = format_count(folds["repeat"].nunique(), "repetition")
    if (folds["fold"] == POOLED_FOLD_INDEX).all():
        return f"{repetitions} of cross-validation, with the folds pooled for scoring,"
    if (fold_count := folds["fold"].nunique()) == 1:
        return "a single train-test split"
    return f"{repetitions} of {fold_count}-fold cross-validation"


def _describe_variant_preprocessing(cohort: Cohort) -> Iterator[str]:
    """Describe the data-dependent steps, which are per fold only with `Layer.unfiltered`."""
    variants = cohort.get_layers_by_role("variant").values()
    steps = {
        "quality control of SNPs": any("frequency" in x.features for x in variants),
        "genotype principal components": any(x.loadings is not None for x in variants),
        "the selection of frequently mutated genes": any("aliases" in x.features for x in variants),
    }
    applied = [step for step, is_applied in steps.items() if is_applied]
    if any(layer.unfiltered for layer in variants):
        yield f"Within each fold, only training subjects were used for {format_list(applied)}."
    elif applied:
        yield f"All subjects were used, blinded to the outcome, for {format_list(applied)}."


def _iter_method_sentences(inputs: ReportInputs) -> Iterator[str]:
    record, cohort = inputs.run_record, inputs.cohort
    software = f"omicweave {record['versions']['omicweave']}" if record else "omicweave"
    seed = f" (seed {record['parameters']['seed']})" if record else ""
    subject_noun = "simulated subjects" if cohort.simulated else "subjects"
    yield f"The data of {len(cohort):,} {subject_noun} were analysed with {software}{seed}."
    for name, describe in _RESULT_DESCRIPTIONS.items():
        if name not in inputs.skip_reasons:
            yield from describe(inputs, getattr(inputs, name))


def _format_citation(method: str) -> str:
    doi = METHODS[method].doi if method in METHODS else ""
    return get_method_label(method) + (f" (doi:{doi})" if doi else "")


def _describe_evaluation(inputs: ReportInputs, result: EvaluationResult) -> Iterator[str]:
    if len(result.folds):
        citations = "; ".join(map(_format_citation, result.folds["method"].unique()))
        yield f"The outcome was predicted in {_describe_design(result.folds)} by: {citations}."
        yield "Scaling and imputation were fitted on training subjects only."
        yield from _describe_variant_preprocessing(inputs.cohort)
        if not result.comparisons.empty:
            yield f"Methods were compared by {_TEST_DESCRIPTIONS[result.test]}."


def _describe_biomarkers(inputs: ReportInputs, _: object) -> Iterator[str]:
    parameters, outcome = inputs.interpretation_parameters, inputs.cohort.outcome
    yield (
        f"Markers were selected at a false discovery rate (FDR) of {parameters.fdr:g}, with SNPs "
        f"in linkage disequilibrium (r\N{SUPERSCRIPT TWO} of at least {parameters.locus_r2:g}) "
        "counted as one locus."
    )
    if outcome and outcome.is_categorical:
        yield f"Association tests excluded classes with fewer than {MIN_SUBJECTS} subjects."


def _describe_subnetworks(*_: object) -> Iterator[str]:
    yield (
        "Sub-networks are the connected components of the pruned TransFuse model, with "
        "features scored by integrated gradients (doi:10.48550/arXiv.1703.01365)."
    )


def _describe_associations(_: ReportInputs, study: AssociationStudy) -> Iterator[str]:
    yield (
        "Associations between variants and the other layers were fitted by "
        f"{_format_citation('macbxdp')}, with any penalty tuning done by nested cross-validation."
    )
    if study.exposures:
        yield f"Gene-environment interactions were tested at an FDR of {study.fdr:g}."


def _describe_followups(_: ReportInputs, followups: FollowupResults) -> Iterator[str]:
    skipped = get_skip_reasons(followups)
    yield from dict.fromkeys(FOLLOWUPS[key].description for key in followups if key not in skipped)


_RESULT_DESCRIPTIONS: dict[str, Callable[[ReportInputs, Any], Iterator[str]]] = {
    "evaluation": _describe_evaluation,
    "biomarkers": _describe_biomarkers,
    "subnetworks": _describe_subnetworks,
    "association_study": _describe_associations,
    "followups": _describe_followups,
}

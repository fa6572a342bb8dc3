"""Report section on MA-CBxDP: held-out association, weights, interactions and convergence."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from omicweave.association.results import AssociationStudy
from omicweave.core.cohort import Cohort
from omicweave.core.formatting import format_count
from omicweave.core.storable import Skipped
from omicweave.io.references.brain_atlases import (
    ATLAS_CITATIONS,
    ATLAS_TITLES,
    match_regions,
    read_label_volume,
)
from omicweave.parameters.macbxdp import BASELINE_NAMES
from omicweave.parameters.methods import METHODS
from omicweave.report.document import (
    Alert,
    DefinitionList,
    Heading,
    Note,
    Omission,
    Paragraph,
    ReportBlock,
    ReportSection,
    ReportTable,
    SummaryAnswer,
)
from omicweave.report.formatting import (
    METHOD_GLOSSARY,
    apply_display_labels,
    format_cell,
    format_feature_labels,
    format_list,
    format_number,
    format_percent,
    get_definitions,
    get_method_label,
    get_metric_label,
)
from omicweave.report.inputs import ReportInputs
from omicweave.report.plots.basic import plot_heatmap, plot_interactions, plot_intervals, plot_lines
from omicweave.report.plots.brain import plot_brain_regions
from omicweave.report.plots.common import export_figure
from omicweave.report.sections.base import define_section
from omicweave.stats.disclosure import MIN_SUBJECTS

MACBXDP_METHOD = "macbxdp"
WEIGHT_COLORBAR_LABEL = "Relative weight"
MIN_SIGNAL_CORRELATION = 0.1
UNSCORED_REASON = (
    f"No test set has {MIN_SUBJECTS} subjects with both variants and the fitted block."
)
ROLE_LABELS = {"primary": "MA-CBxDP", "ablation": "Ablation", "baseline": "Comparator"}

_PAIR_COLUMNS = ["variant", "gene", "counted_allele", "term", "weight", "z", "p_value", "q_value"]


def iter_weight_blocks(
    weights: pd.DataFrame, blocks: list[str], cohort: Cohort, max_rows: int
) -> Iterator[ReportBlock]:
    """Yield the heatmaps, brain maps and table of the canonical weights.

    Parameters
    ----------
    weights : DataFrame
        Has the columns `method`, `layer`, `block`, `feature`, `gene` and `weight`.
    blocks : list of str
        Names of the phenotype blocks.
    cohort : Cohort
        Supplies the feature names that are matched to atlas regions.
    max_rows : int
        A heatmap shows at most twice this number of features.
    """
    weights = weights.dropna(subset="weight")
    macbxdp_rows = weights[weights["method"] == MACBXDP_METHOD]
    if macbxdp_rows.empty:
        yield Omission(
            "Canonical weights of MA-CBxDP", "No variant or feature has a non-zero weight."
        )
        return
    yield Heading("Canonical weights")
    is_phenotype = weights["layer"] == weights["block"]
    variants = weights[~is_phenotype]
    is_macbxdp = variants["method"] == MACBXDP_METHOD
    row_labels = (
        variants["method"].map(get_method_label).mask(is_macbxdp, "MA-CBxDP: " + variants["block"])
    )
    if is_macbxdp.any():
        yield _build_weight_heatmap(
            variants, row_labels, "variant_weights", "Weights of the variants", max_rows
        )
    for number, block in enumerate(blocks, start=1):
        rows = weights[is_phenotype & (weights["block"] == block)]
        if (rows["method"] == MACBXDP_METHOD).any():
            methods = rows["method"].map(get_method_label)
            yield _build_weight_heatmap(
                rows, methods, f"weights_{number}", f"Weights in {block}", max_rows
            )
            features = list(cohort.layers[block].features.index)
            yield from _iter_brain_figures(
                rows[rows["method"] == MACBXDP_METHOD], features, f"brain_{number}"
            )
    yield ReportTable(
        "weights", "All MA-CBxDP weights", "", apply_display_labels(macbxdp_rows), collapsed=True
    )


def _build_weight_heatmap(
    rows: pd.DataFrame, row_labels: pd.Series, name: str, title: str, max_rows: int
) -> ReportBlock:
    """Build a heatmap of `row_labels` by top features, with those of MA-CBxDP first."""
    magnitude, is_macbxdp = rows["weight"].abs(), rows["method"] == MACBXDP_METHOD
    magnitude /= magnitude.groupby(rows["method"]).transform("max")
    rows = rows.assign(
        name=format_feature_labels(rows),
        line=row_labels,
        relative=np.sign(rows["weight"]) * magnitude,
    )
    top_features = rows["name"].iloc[np.lexsort((-magnitude, ~is_macbxdp))].unique()[: 2 * max_rows]
    order = [*sorted(set(row_labels[is_macbxdp])), *row_labels[~is_macbxdp].unique()]
    grid = pd.MultiIndex.from_product([order, top_features], names=["line", "name"])
    cells = rows.groupby(["line", "name"])[["weight", "relative"]].first()
    cells = cells.reindex(grid, fill_value=0).reset_index()
    caption = (
        "Features are ordered by absolute MA-CBxDP weight. Weights are scaled by each method's "
        "maximum absolute weight; signs are comparable only within a method."
    )
    figure = plot_heatmap(cells, "line", "name", "relative", WEIGHT_COLORBAR_LABEL)
    return export_figure(figure, name, title, caption, cells)


def _iter_brain_figures(
    rows: pd.DataFrame, features: list[str], name: str
) -> Iterator[ReportBlock]:
    """Yield a brain map if at least half of `features` are regions of one atlas."""
    matches = {atlas: match_regions(features, atlas) for atlas in ATLAS_TITLES}
    atlas = max(matches, key=lambda atlas: len(matches[atlas]))
    rows = rows.assign(label=rows["feature"].map(matches[atlas])).dropna(subset="label")
    if 2 * len(matches[atlas]) < len(features) or rows.empty:
        return
    title = f"Brain map of the weights in {rows['block'].iloc[0]}"
    if isinstance(volume := read_label_volume(atlas), Skipped):
        yield Omission(title, volume.reason)
        return
    rows = rows.astype({"label": int}).sort_values("weight", key=abs)
    figure = plot_brain_regions(volume, rows.set_index("label")["weight"].to_dict(), "Weight")
    caption = (
        f"{len(matches[atlas])} of the block's {len(features)} features are regions of the "
        f"{ATLAS_TITLES[atlas]} atlas ({ATLAS_CITATIONS[atlas]}). Grey regions have zero weight. "
        "The coronal slice passes through the region with the largest absolute weight."
    )
    yield export_figure(figure, name, title, caption, rows[["feature", "label", "weight"]][::-1])


@define_section(
    "environment",
    "Genes and environment (MA-CBxDP)",
    ["association_study", "associations", "weights", "gxe"],
)
def build_association_section(
    section: ReportSection,
    inputs: ReportInputs,
    study: AssociationStudy,
    scores: pd.DataFrame,
    weights: pd.DataFrame,
    pairs: pd.DataFrame,
) -> None:
    """Build the section on MA-CBxDP and its comparators."""
    scores = scores.dropna(subset="ccc")
    scored_blocks = set(scores.loc[scores["method"] == MACBXDP_METHOD, "block"])
    if unscored_blocks := [block for block in study.blocks if block not in scored_blocks]:
        title = f"Held-out association of {format_list(unscored_blocks, 8)}"
        section.skip_reasons[title] = UNSCORED_REASON

    section.answers = [_build_association_answer(scores, weights, study)]
    section.alerts = list(_iter_convergence_alerts(study))
    caption = (
        "Held-out canonical correlation coefficient (CCC) between the genetic score and the "
        "score of each block: mean and range over folds. The dashed line marks zero."
    )
    metrics = scores.groupby(["method", "block"], sort=False)[["ccc", "ccc_main", "rmse"]]
    means, patterns = apply_display_labels(metrics.mean().reset_index()), study.missingness_patterns
    section.add_blocks(
        Paragraph(
            "MA-CBxDP is a sparse multi-block canonical correlation analysis. It relates "
            "variants and gene-environment (GxE) interaction terms to each phenotype block "
            f"({format_list(study.blocks, 8)}). It was fitted to "
            f"{format_count(study.n_variants, 'variant')} in the {study.n_subjects_used:,} "
            "subjects with genotypes and at least one block."
        ),
        DefinitionList("Method definitions", get_definitions(METHOD_GLOSSARY, scores["method"])),
        _build_fold_range_figure(
            scores, "ccc", "block", "CCC", "association", "Held-out association", caption
        ),
        ReportTable("association_scores", "CCC and RMSE, by block", "", means, collapsed=True),
        ReportTable("association_subjects", "Subjects analysed", "", patterns, collapsed=True),
        *_iter_downstream_blocks(study.downstream_metrics),
        *iter_weight_blocks(weights, study.blocks, inputs.cohort, inputs.max_figure_rows),
    )
    if study.exposures:
        section.answers.append(_build_interaction_answer(pairs, study))
        section.add_blocks(*_iter_interaction_blocks(pairs, study))
    else:
        section.skip_reasons["Gene-environment interactions"] = "`study.exposures` is empty."
    section.add_blocks(*_iter_convergence_blocks(study))


def _select_final_fit(study: AssociationStudy) -> pd.DataFrame:
    return study.fit_summaries.query("method == @MACBXDP_METHOD and fold == -1")


def _build_association_answer(
    scores: pd.DataFrame, weights: pd.DataFrame, study: AssociationStudy
) -> SummaryAnswer:
    question = "Are variants associated with the other layers?"
    ccc = scores[scores["method"] == MACBXDP_METHOD].groupby("block")["ccc"].agg(["mean", "min"])
    if ccc.empty:
        return SummaryAnswer(question, "Not tested", "neutral", UNSCORED_REASON)
    ccc = ccc.sort_values("mean", ascending=False)
    correlations = format_list(
        (f"{row['mean']:.2f} with {block}" for block, row in ccc.iterrows()), 5
    )
    text = f"In held-out subjects, MA-CBxDP's genetic score has a correlation of {correlations}."
    baseline_ccc = scores[scores["method"].isin(BASELINE_NAMES)].groupby("method")["ccc"].mean()
    if len(baseline_ccc):
        text += (
            f" Its mean is {ccc['mean'].mean():.2f}, against {baseline_ccc.max():.2f} for the best "
            f"comparator, {get_method_label(baseline_ccc.idxmax())}."
        )
    associated = ccc[ccc["mean"] > MIN_SIGNAL_CORRELATION]
    if _select_final_fit(study)["empty"].any() or associated.empty:
        text += " This is too weak to indicate an association."
        return SummaryAnswer(question, "No signal", "bad", text)
    if not (associated["min"] > 0).any():
        text += " The correlation is not positive in every fold."
        return SummaryAnswer(question, "Uncertain", "neutral", text)
    variants = weights.query("method == @MACBXDP_METHOD and layer != block")
    if len(top_features := variants.drop_duplicates("locus").head(4)):
        text += f" The largest weights are on {format_list(format_feature_labels(top_features))}."
    return SummaryAnswer(question, f"Correlation up to {ccc['mean'].max():.2f}", "good", text)


def _build_interaction_answer(pairs: pd.DataFrame, study: AssociationStudy) -> SummaryAnswer:
    question = "Is there a gene-environment interaction?"
    selected = pairs[pairs["selected"]]
    suffix = (
        f"of {study.n_pairs_tested:,} tested, at a false discovery rate of "
        f"{format_percent(study.fdr)}"
    )
    if selected.empty:
        return SummaryAnswer(
            question, "None found", "neutral", f"No pair is significant, {suffix}."
        )
    pair_labels = format_list(selected["variant"] + " with " + selected["exposure"], 4)
    count = format_count(len(selected), "pair")
    return SummaryAnswer(question, count, "good", f"{count} {suffix}: {pair_labels}.")


def _iter_convergence_alerts(study: AssociationStudy) -> Iterator[Alert]:
    fits = study.fit_summaries[study.fit_summaries["method"] == MACBXDP_METHOD]
    if len(unconverged := fits[~fits["converged"]]):
        yield Alert(
            "MA-CBxDP has not converged.",
            f"{len(unconverged)} of {len(fits)} fits reached the iteration limit with a final "
            f"change of up to {format_number(unconverged['last_change'].max())}, so the results "
            "are provisional. Increase macbxdp.max_iter. The objective is plotted under Genes "
            "and environment.",
        )


def _build_fold_range_figure(
    scores: pd.DataFrame,
    value_column: str,
    panel_column: str,
    axis_label: str | dict[str, str],
    *labels: str,
) -> ReportBlock:
    """Plot the mean and range over folds; `labels` are the figure's name, title and caption."""
    grouped = scores.groupby([panel_column, "method"], sort=False)[value_column]
    rows = grouped.agg(mean="mean", low="min", high="max").reset_index()
    roles = rows["method"].map(lambda name: ROLE_LABELS[METHODS[name].role])
    levels = list(ROLE_LABELS.values())
    rows = (
        apply_display_labels(rows)
        .assign(kind=roles)
        .iloc[roles.map(levels.index).argsort(kind="stable")]
    )
    figure = plot_intervals(
        rows,
        "method",
        axis_label,
        panel_column=panel_column,
        categories=("kind", levels),
        reference_value=0 if isinstance(axis_label, str) else None,
    )
    name, title, caption = labels
    return export_figure(figure, name, title, caption, rows, preview=name == "association")


def _iter_downstream_blocks(results: pd.DataFrame) -> Iterator[ReportBlock]:
    if results.empty:
        return
    plotted = results[results["metric"].isin(["correlation", "balanced_accuracy"])]
    axis_labels = dict(zip(plotted["target"], plotted["metric"].map(get_metric_label), strict=True))
    caption = (
        "Held-out performance of a downstream model on each method's top features, which are "
        "selected within the training set: mean and range over folds."
    )
    title = "Downstream prediction from the top features"
    yield _build_fold_range_figure(
        plotted, "value", "target", axis_labels, "prediction_test", title, caption
    )
    mean_scores = results.groupby(["method", "target", "metric"], sort=False)["value"].mean()
    rows = apply_display_labels(mean_scores.reset_index())
    yield ReportTable("prediction_test_scores", "All metrics", "", rows, collapsed=True)


def _iter_interaction_blocks(pairs: pd.DataFrame, study: AssociationStudy) -> Iterator[ReportBlock]:
    yield Heading("Gene-environment interactions")
    cells = study.interaction_profiles.merge(pairs[["variant", "exposure", "q_value", "selected"]])
    pair = ["variant", "exposure"]
    cells = cells[cells.groupby(pair)["genotype"].transform("nunique") > 1]  # else too few carriers
    has_selected = cells["selected"].any()
    pair_index = cells.groupby(pair, sort=False).ngroup()
    if len(cells := cells[cells["selected"] if has_selected else pair_index < 3]):
        caption = (
            "Group means with standard errors; non-parallel lines indicate an interaction. The "
            "pairs were selected on these data, so the effects are overestimated (winner's "
            "curse)."
        )
        figure = plot_interactions(cells, "Phenotype score")
        title = "Significant interactions" if has_selected else "Top non-significant interactions"
        yield export_figure(figure, "gxe", title, caption, cells)
    caption = "SNPs in linkage disequilibrium are represented by their lead SNP."
    rows = pairs[[*_PAIR_COLUMNS, "selected"]].rename(columns={"term": "exposure"})
    yield ReportTable("gxe_pairs", "Ranked interactions", caption, rows)


def _iter_convergence_blocks(study: AssociationStudy) -> Iterator[ReportBlock]:
    if (final_fits := _select_final_fit(study)).empty:
        yield Omission("Convergence diagnostics", "No fit on all subjects was recorded.")
        return
    fit = final_fits.iloc[0]
    effective_count = final_fits["effective_subjects"].round().astype("Int64").iloc[0]
    state = "converged" if fit["converged"] else "has not converged"
    sentences = [
        f"The fit on all subjects {state} after {format_count(int(fit['sweeps']), 'iteration')}; "
        f"its final change was {format_number(fit['last_change'])}.",
        "All variant weights are zero." if fit["empty"] else "",
        f"Its effective sample size is {format_cell(effective_count)} of "
        f"{format_cell(fit['subjects'])}:",
        "subjects were reweighted to decorrelate the selected variants, which changed their mean "
        f"squared correlation from {format_number(fit['correlation_before'])} to "
        f"{format_number(fit['correlation_after'])}."
        if fit["decorrelation"]
        else "all subjects have equal weight, as no decorrelation weights were used.",
    ]
    yield Heading("Convergence diagnostics")
    yield Paragraph(" ".join(filter(None, sentences)))
    fits, history = apply_display_labels(study.fit_summaries), study.objective_history
    for status, mask in {"Not converged": ~fits["converged"], "Empty": fits["empty"]}.items():
        if len(counts := fits.loc[mask, "method"].value_counts()):
            phrases = (f'{format_count(n, "fit")} of "{method}"' for method, n in counts.items())
            yield Note(f"{status}: {format_list(phrases)}.")
    if len(history):
        figure = plot_lines(history, "sweep", "objective", ("Iteration", "Objective"), height=2)
        caption = "The objective need not decrease monotonically, but it plateaus at convergence."
        yield export_figure(figure, "objective", "Objective by iteration", caption, history)
    caption = "Fold -1 is the fit on all subjects."
    yield ReportTable("association_fits", "All fits", caption, fits, collapsed=True)

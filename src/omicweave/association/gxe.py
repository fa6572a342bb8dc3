"""Gene-environment (G x E) analysis: response variates, result table and interaction profiles."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from omicweave.association.design import AssociationDesign
from omicweave.association.estimators import MACBxDP
from omicweave.association.genotypes import StandardizedGenotypes
from omicweave.association.gxe_scan import scan_interactions
from omicweave.association.gxe_score_statistics import InteractionDesign, ResponseVariate
from omicweave.association.model import AssociationModel
from omicweave.core.cohort import Cohort
from omicweave.core.device import get_torch_device
from omicweave.parameters.macbxdp import MACBxDPParameters
from omicweave.preprocessing.scaling import TableEncoder
from omicweave.stats.disclosure import MIN_SUBJECTS

POOLED_RESPONSE_WEIGHT = 0.4
MAX_MAIN_EFFECT_LOCI = 30
GXE_COLUMN_DTYPES = {
    "variant": str,
    "exposure": str,
    "weight": float,
    "q_value": float,
    "selected": bool,
    "p_value": float,
    "z": float,
    "term": str,
    "response": str,
    "layer": str,
    "gene": str,
    "counted_allele": str,
    "locus_variants": str,
}
MIN_CLUSTERS = 50
MAX_PROFILE_PAIRS = 6
TERTILE_LABELS = np.array(["low", "middle", "high"])
PROFILE_COLUMNS = ["variant", "exposure", "genotype", "level", "n", "mean", "se"]


@dataclass(frozen=True)
class MainEffectFit:
    """Inputs of the G x E tests, from a fit without interaction terms.

    Attributes
    ----------
    responses : dict of str to ResponseVariate
        Two pooled variates, and the variate of each block.
    locus_genotypes : ndarray of shape (n_subjects, n_loci)
        Variants with significant main effects. Weak loci are excluded, because conditioning on them
        would also absorb interaction effects.
    """

    responses: dict[str, ResponseVariate]
    locus_genotypes: np.ndarray

    @classmethod
    def from_estimator(cls, estimator: MACBxDP, design: AssociationDesign) -> Self:
        """Create from `estimator`, refitting it on `design` if its fit allowed interactions."""
        if estimator.hyperparameters_.interaction_penalty != 1:
            estimator = estimator.make_ablation("no_interaction", retune=False).fit_design(design)
        cohort, model = design.cohort, estimator.model_
        phenotype = model.compute_variates(cohort)[2]
        initial = np.where(design.views.observed_mask, design.initial_variates, np.nan)
        phenotype = np.where([name in model.loadings for name in model.blocks], phenotype, initial)
        completeness = [_compute_completeness(model, cohort, name) for name in model.blocks]

        pooled = {"all blocks": phenotype, "leading components": initial}
        observed_mask = ~np.isnan(initial).all(axis=1)
        responses, pooled_completeness = {}, np.hstack(completeness)
        for name, variates in pooled.items():
            values = np.full(len(cohort), np.nan)
            values[observed_mask] = np.nanmean(variates[observed_mask], axis=1)
            responses[name] = ResponseVariate(values, pooled_completeness, POOLED_RESPONSE_WEIGHT)
        weight = (1 - len(pooled) * POOLED_RESPONSE_WEIGHT) / len(model.blocks)
        for name, variate, fractions in zip(model.blocks, phenotype.T, completeness, strict=True):
            responses[f"block {name}"] = ResponseVariate(variate, fractions, weight)

        scaled = model.standardize_inputs(cohort)[0]
        columns = [scaled[name] for name in model.main_effects]
        calls = np.hstack([np.empty((len(cohort), 0)), *columns])
        z_scores = calls.T @ np.nan_to_num(phenotype) / np.sqrt(np.isfinite(phenotype).sum(axis=0))
        chi_squared = np.max(z_scores**2, axis=1)
        norms = [np.linalg.norm(effects, axis=1) for effects in model.main_effects.values()]
        order = np.argsort(-np.concatenate([[], *norms]), kind="stable")
        top_indices = order[: min(MAX_MAIN_EFFECT_LOCI, len(cohort) // 20)]
        significant_mask = chi_squared[top_indices] > 1.5 * np.log(len(design.genotypes))
        return cls(responses, calls[:, top_indices[significant_mask]])


def _compute_completeness(model: AssociationModel, cohort: Cohort, block: str) -> np.ndarray:
    """Compute each subject's fraction of observed features, unweighted and by canonical weight.

    Mean imputation attenuates main effects, so exposure-dependent missingness would otherwise
    produce spurious interactions.
    """
    layer = cohort.layers[block]
    observed = ~np.isnan(layer.read())
    fractions = [observed.mean(axis=1)]
    if block in model.loadings:
        indices = layer.features.index.get_indexer(model.scalers[block].features)
        weights = np.abs(model.loadings[block])
        fractions.append(np.average(observed[:, indices], axis=1, weights=weights))
    return np.column_stack(fractions)


@dataclass(frozen=True)
class InteractionResults:
    """Results of the G x E analysis.

    Attributes
    ----------
    table : DataFrame
        Has the columns of `GXE_COLUMN_DTYPES`, and is sorted by p-value.
    test_count : int
        Number of variant-exposure pairs.
    inflation : float
        Largest variance correction applied; see `AssociationStudy`.
    """

    table: pd.DataFrame
    test_count: int = 0
    inflation: float = 1.0


def find_interactions(
    cohort: Cohort,
    model: AssociationModel,
    main_fit: MainEffectFit,
    parameters: MACBxDPParameters,
    device: str,
) -> InteractionResults:
    """Test all variant-exposure pairs, and summarize the results by locus.

    Parameters
    ----------
    cohort : Cohort
        Training subjects of `model`.
    model : AssociationModel
        Supplies the encoders and the interaction weights.
    main_fit : MainEffectFit
        Responses and conditioning loci.
    parameters : MACBxDPParameters
        Supplies `fdr` and `chunk`.
    device : str
        PyTorch device of the genotype products.

    Returns
    -------
    results : InteractionResults
        One row per locus and exposure that has a nonzero weight or was shortlisted by the scan.
    """
    encoder = model.schema_.exposure_encoder
    if not encoder.terms:
        empty_table = pd.DataFrame(columns=list(GXE_COLUMN_DTYPES)).astype(GXE_COLUMN_DTYPES)
        return InteractionResults(empty_table)
    exposures = pd.Index([name for name, _ in encoder.terms]).unique()
    layers = cohort.get_layers_by_role("variant")
    adjustments, _ = model.schema_.encode_adjustments(cohort)
    genotypes = StandardizedGenotypes(
        list(layers.values()), adjustments, get_torch_device(device), parameters.chunk
    )
    features = pd.concat({name: layer.features for name, layer in layers.items()})

    weights = model.build_interaction_table()
    feature_keys = list(zip(weights["layer"], weights["feature"], strict=True))
    weights["variant"] = features.index.get_indexer(feature_keys)
    design, contrasts = _build_interaction_design(
        cohort, encoder, exposures, main_fit.locus_genotypes
    )
    term_indices = pd.Index(encoder.feature_names).get_indexer(weights["term"])
    weights["exposure"] = design.term_exposure_indices[term_indices]
    scan = scan_interactions(genotypes, list(main_fit.responses.values()), design, weights)

    pairs, locus_keys = scan.pairs, ["lead", "exposure"]
    pairs["name"] = features.index.get_level_values(1)[pairs["variant"]]
    pair_weights = pairs.merge(weights, on=["variant", "exposure"])
    pair_weights["weight"] *= pair_weights["sign"]
    term_weights = pair_weights.groupby([*locus_keys, "term"])["weight"].sum()
    locus_weights = term_weights.sort_values(key=abs, kind="stable").groupby(locus_keys).last()
    lead_pairs = pairs[pairs["variant"] == pairs["lead"]].set_index(locus_keys)
    annotations = features.iloc[lead_pairs["variant"]].reindex(columns=["gene", "counted_allele"])
    annotations = annotations.astype(object).fillna("")
    table = lead_pairs.assign(
        variant=lead_pairs["name"],
        weight=locus_weights.reindex(lead_pairs.index, fill_value=0.0),
        selected=lead_pairs["q_value"] <= parameters.fdr,
        term=np.array(contrasts)[lead_pairs["contrast"]],
        response=np.array(list(main_fit.responses))[lead_pairs["response"]],
        layer=annotations.index.get_level_values(0),
        gene=annotations["gene"].to_numpy(),
        counted_allele=annotations["counted_allele"].to_numpy(),
        locus_variants=pairs.groupby(locus_keys)["name"].agg(" ".join),
    ).reset_index()
    table["exposure"] = exposures[table["exposure"]]
    table = table[list(GXE_COLUMN_DTYPES)].astype(GXE_COLUMN_DTYPES)
    table = table.sort_values("p_value", kind="stable", ignore_index=True)
    return InteractionResults(table, scan.test_count, scan.inflation)


def _build_interaction_design(
    cohort: Cohort, encoder: TableEncoder, exposures: pd.Index, conditioning: np.ndarray
) -> tuple[InteractionDesign, list[str]]:
    """Return the design and contrast names. With few groups, fixed effects replace clustering."""
    terms = encoder.transform(cohort.exposures)
    term_exposure_indices = exposures.get_indexer([name for name, _ in encoder.terms])
    contrasts = list(zip(term_exposure_indices, encoder.feature_names, terms.T, strict=True))
    for name, levels in encoder.levels.items():
        if len(levels) > 2:  # also test the reference level, which the encoder drops
            column = cohort.exposures[name]
            indicator = (column.astype(str) == levels[0]).where(column.notna())
            values = np.nan_to_num(indicator.to_numpy(float) - indicator.astype(float).mean())
            values /= values.std()
            contrasts.append((exposures.get_loc(name), f"{name}={levels[0]}", values))
    contrasts.sort(key=lambda contrast: contrast[:2])
    contrast_exposure_indices, contrast_names, columns = zip(*contrasts, strict=True)

    non_exposures = cohort.covariates.drop(columns=exposures, errors="ignore")
    covariates = TableEncoder.fit_all_terms(non_exposures).transform(non_exposures)
    group_labels, clusters = np.unique(cohort.groups, return_inverse=True)
    if len(group_labels) < min(MIN_CLUSTERS, len(cohort) / 5):
        conditioning = np.hstack([conditioning, np.eye(len(group_labels))[clusters]])
        clusters = np.arange(len(cohort))
    contrast_arrays = np.column_stack(columns), np.array(contrast_exposure_indices)
    design = InteractionDesign(
        covariates, terms, term_exposure_indices, *contrast_arrays, conditioning, clusters
    )
    return design, list(contrast_names)


def compute_interaction_profiles(
    cohort: Cohort, gxe: pd.DataFrame, responses: dict[str, ResponseVariate]
) -> pd.DataFrame:
    """Summarize the response of the top pairs by genotype and exposure level.

    Parameters
    ----------
    cohort : Cohort
        Tested subjects.
    gxe : DataFrame
        `InteractionResults.table`; its first `MAX_PROFILE_PAIRS` rows are used.
    responses : dict of str to ResponseVariate
        Response variates by name.

    Returns
    -------
    profiles : DataFrame
        Has the columns `PROFILE_COLUMNS`. Small cells are suppressed, and `n` is rounded to a
        multiple of `MIN_SUBJECTS`: a model's mean dosage minus the exact counts would disclose the
        genotypes of the subjects outside the cells.
    """
    rows = []
    for pair in gxe.head(MAX_PROFILE_PAIRS).itertuples():
        layer = cohort.layers[pair.layer]
        calls = layer.read(layer.features.index.get_indexer([pair.variant]))[:, 0].round()
        values = pd.Series(responses[pair.response].values)
        levels = _discretize_exposure(cohort.exposures[pair.exposure])
        cells = values.groupby([levels, calls], observed=True)
        published_cells = _select_published_cells(cells.count(), values.count())
        for (level, genotype), cell in cells:
            if (level, genotype) in published_cells:
                count = MIN_SUBJECTS * round(cell.count() / MIN_SUBJECTS)
                statistics = count, cell.mean(), cell.sem()
                rows.append((pair.variant, pair.exposure, int(genotype), str(level), *statistics))
    return pd.DataFrame(rows, columns=PROFILE_COLUMNS)


def _select_published_cells(cell_counts: pd.Series, subject_count: int) -> pd.Index:
    """Apply primary and complementary suppression to the cells of one pair.

    The overall mean is known, so the published cells determine the mean of the remaining subjects.
    If there are fewer than `MIN_SUBJECTS` of those, the smallest published cell is also suppressed.
    """
    published_counts = cell_counts[cell_counts >= MIN_SUBJECTS].sort_values(kind="stable")
    is_disclosive = 0 < subject_count - published_counts.sum() < MIN_SUBJECTS
    return published_counts.index[1:] if is_disclosive else published_counts.index


def _discretize_exposure(exposure: pd.Series) -> pd.Categorical:
    if not pd.api.types.is_numeric_dtype(exposure):
        return pd.Categorical(exposure)
    if exposure.nunique() <= len(TERTILE_LABELS):
        return pd.Categorical(exposure).rename_categories("{:g}".format)
    tertiles = np.ceil(len(TERTILE_LABELS) * exposure.rank(pct=True)) - 1
    return pd.Categorical.from_codes(tertiles.fillna(-1).astype(int), TERTILE_LABELS)

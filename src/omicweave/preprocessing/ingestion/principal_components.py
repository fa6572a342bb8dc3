"""Principal component analysis of genotypes, for ancestry adjustment."""

import numpy as np
import pandas as pd

from omicweave.core.errors import UserError
from omicweave.core.layer import Layer

MAX_PCA_SNPS = 20_000
MAX_PCA_CELLS = 2**26
MIN_PCA_ALLELE_FREQUENCY = 0.05


def select_pca_layer(layers: dict[str, Layer]) -> str:
    """Return the name of the genotype layer with the most features, or raise `UserError`."""
    layer_names = [name for name, layer in layers.items() if "frequency" in layer.features]
    if not layer_names:
        raise UserError("ingestion.principal_components: expected 0 without a genotype layer.")
    return max(layer_names, key=lambda name: layers[name].n_features)


def fit_pca_loadings(layer: Layer, component_count: int) -> pd.DataFrame:
    """Fit PCA by randomized SVD on evenly spaced common autosomal SNPs.

    Parameters
    ----------
    layer : Layer
        Genotypes of the training subjects, with a `frequency` annotation.
    component_count : int
        Number of components.

    Returns
    -------
    DataFrame of shape (n_snps, component_count)
        Loadings of the selected SNPs, in columns PC1, PC2, ...

    Raises
    ------
    UserError
        If there are too few subjects or SNPs for `component_count`.
    """
    from sklearn.utils.extmath import randomized_svd

    from omicweave.stats import disclosure

    features, genotyped = layer.features, layer.take(layer.observed_mask)
    is_eligible = features["frequency"] >= MIN_PCA_ALLELE_FREQUENCY
    if "chromosome" in features:
        is_eligible &= ~features["chromosome"].isin(["X", "Y", "MT"])
    snps = np.flatnonzero(is_eligible)
    snps = snps[:: max(1, -(-len(snps) // min(MAX_PCA_SNPS, MAX_PCA_CELLS // len(genotyped.rows))))]
    snps = snps[disclosure.get_supported_mask(genotyped.select_features(snps))]
    if component_count >= min(len(snps), len(genotyped.rows)):
        raise UserError(
            f"ingestion.principal_components: expected fewer than the {len(genotyped.rows)} "
            f"subjects and {len(snps)} common autosomal SNPs, got {component_count}."
        )
    values = _standardize_genotypes(genotyped.read(snps), features["frequency"].to_numpy()[snps])

    def compute_svd(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return randomized_svd(rows, component_count, n_oversamples=20, n_iter=7, random_state=0)[1:]

    loadings = disclosure.fit_principal_axes(values, compute_svd)[1].T
    columns = [f"PC{k + 1}" for k in range(component_count)]
    return pd.DataFrame(loadings, features.index[snps], columns)


def compute_principal_components(layer: Layer, loadings: pd.DataFrame) -> pd.DataFrame:
    """Project genotypes onto PCA loadings, with mean imputation.

    Parameters
    ----------
    layer : Layer
        Genotypes with the SNP names, counted alleles and `frequency` of the training layer.
    loadings : DataFrame of shape (n_snps, n_components)
        Loadings by SNP name. A SNP that is absent from `layer` contributes 0.

    Returns
    -------
    DataFrame of shape (n_subjects, n_components)
        Scores; NaN for subjects without the layer.
    """
    layer = layer.select_features(layer.features.index.isin(loadings.index))
    weights = loadings.loc[layer.features.index].to_numpy(np.float64)
    frequency = layer.features["frequency"].to_numpy()
    scores = np.zeros((len(layer.rows), loadings.shape[1]))
    for chunk in layer.iter_chunks():
        scores += _standardize_genotypes(layer.read(chunk), frequency[chunk]) @ weights[chunk]
    scores[~layer.observed_mask] = np.nan
    return pd.DataFrame(scores, columns=loadings.columns)


def _standardize_genotypes(values: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    values -= 2 * frequency
    values /= np.sqrt(2 * frequency * (1 - frequency))
    return np.nan_to_num(values, copy=False)

"""A small three-layer cohort with simulated causal features, and its prior graph."""

import numpy as np
import pandas as pd

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.core.prior_graph import PriorGraph

LAYER_SIZES = {"dna": 30, "protein": 10, "rna": 20}
LAYER_ROLES = {"dna": "variant", "protein": "protein", "rna": "gene"}
CAUSAL_FEATURES = {"dna": ["dna0"], "protein": ["protein0", "protein1"], "rna": ["rna2", "rna3"]}


def make_toy_features(layer):
    count = LAYER_SIZES[layer]
    genes = [f"G{j % LAYER_SIZES['rna']}" for j in range(count)]
    features = pd.DataFrame({"gene": genes}, index=[f"{layer}{j}" for j in range(count)])
    if layer != "dna":
        return features
    return features.assign(
        chromosome="1",
        position=10_000 * np.arange(1, count + 1),
        counted_allele="A",
        other_allele="G",
    )


def make_toy_outcome(kind, risk, rng):
    latent = risk + rng.standard_normal(len(risk))
    if kind == "binary":
        return Outcome(kind, (latent > 0).astype(float), ("control", "case"))
    if kind == "multiclass":
        return Outcome(kind, np.digitize(latent, [-1, 1]).astype(float), ("low", "middle", "high"))
    if kind == "continuous":
        return Outcome(kind, 50 + 10 * latent)
    times, censoring = rng.exponential(np.exp(-risk)), rng.exponential(3, len(risk))
    return Outcome(kind, np.minimum(times, censoring), events=(times <= censoring).astype(float))


def make_toy_cohort(n=200, kind="binary", effect=1.0, missing=0.3, seed=0):
    """Simulate a cohort in which each layer is missing with probability `missing`.

    Every subject has at least one layer.
    """
    rng = np.random.default_rng(seed)
    values = {name: rng.standard_normal((n, size)) for name, size in LAYER_SIZES.items()}
    values["dna"] = rng.binomial(2, 0.3, (n, LAYER_SIZES["dna"])).astype(float)
    risk = effect * (
        values["dna"][:, 0] - 0.6
        + values["protein"][:, :2] @ [1, -1]
        + values["rna"][:, 2:4] @ [1, -1]
    )  # fmt: skip
    missing_mask = rng.random((n, 3)) < missing
    missing_mask[missing_mask.all(axis=1)] = False
    for index, name in enumerate(LAYER_SIZES):
        values[name][missing_mask[:, index]] = np.nan
    layers = {
        name: Layer.from_array(values[name], LAYER_ROLES[name], make_toy_features(name))
        for name in LAYER_SIZES
    }
    return Cohort(
        pd.Index([f"S{i:04d}" for i in range(n)]), layers, make_toy_outcome(kind, risk, rng)
    )


def make_toy_prior():
    nodes = pd.concat(
        make_toy_features(name)[["gene"]]
        .reset_index(names="feature")
        .assign(role=LAYER_ROLES[name], layer=name)
        for name in ("dna", "rna", "protein")
    ).reset_index(drop=True)[["role", "layer", "feature", "gene"]]
    n_variants, n_genes, n_proteins = LAYER_SIZES["dna"], LAYER_SIZES["rna"], LAYER_SIZES["protein"]
    gene_start, protein_start = n_variants, n_variants + n_genes
    edges = [(j, gene_start + j % n_genes, "variant_gene") for j in range(n_variants)]
    for step in (0, 3):
        edges += [
            (gene_start + j, protein_start + (j + step) % n_proteins, "gene_protein")
            for j in range(n_genes)
        ]
    for step in (1, -1):
        edges += [
            (protein_start + j, protein_start + (j + step) % n_proteins, "protein_protein")
            for j in range(n_proteins)
        ]
    edges = pd.DataFrame(edges, columns=["source", "target", "kind"]).assign(evidence="toy")
    return PriorGraph(nodes, edges, pd.DataFrame({"step": ["features"], "count": [len(nodes)]}))


OUTCOME_KINDS = ("binary", "multiclass", "continuous", "survival")


def make_regression_problem(kind, n=120, p=15, seed=0):
    """Return a design matrix of shape (p, n), and an outcome that depends on its first 3 rows."""
    rng = np.random.default_rng(seed)
    X = (0.8 * rng.standard_normal((p, n)) + 0.6 * rng.standard_normal(n)).astype(np.float32)
    return X, make_toy_outcome(kind, X[0] - X[1] + 0.5 * X[2], rng)

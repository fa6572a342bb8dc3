"""Random prior graphs with the dimensions of the TransFuse publication."""

import numpy as np
import pandas as pd

from omicweave.core.prior_graph import PriorGraph


def make_random_prior(scale: int) -> PriorGraph:
    """Build a graph with `scale` times 1,751 features and 9,300 module and bridge edges."""
    rng = np.random.default_rng(0)
    sizes = {"variant": 822 * scale, "gene": 743 * scale, "protein": 186 * scale}
    roles = np.repeat(list(sizes), list(sizes.values()))
    nodes = pd.DataFrame({"role": roles, "layer": roles, "feature": range(len(roles)), "gene": ""})
    variants, genes, proteins = (np.flatnonzero(roles == role) for role in sizes)
    protein_pairs = rng.choice(proteins, (2, 950 * scale))
    endpoints = {
        "variant_gene": (variants, rng.choice(genes, len(variants))),
        "gene_protein": (rng.choice(genes, 3200 * scale), rng.choice(proteins, 3200 * scale)),
        "protein_protein": np.hstack([protein_pairs, protein_pairs[::-1]]),
    }
    edges = [pd.DataFrame({"source": s, "target": t, "kind": k}) for k, (s, t) in endpoints.items()]
    return PriorGraph(nodes, pd.concat(edges, ignore_index=True), pd.DataFrame())

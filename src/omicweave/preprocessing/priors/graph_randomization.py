"""Degree-preserving randomization of the prior graph, as a negative control."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from omicweave.core.prior_graph import PriorGraph
from omicweave.core.splitting import Split

EDGE_SWAP_ROUND_COUNT = 20


def rewire_graph(prior: PriorGraph, seed: int) -> PriorGraph:
    """Randomize edges by double edge swaps, preserving node degrees per edge kind.

    Parameters
    ----------
    prior : PriorGraph
        Prior graph.
    seed : int
        Random seed.

    Returns
    -------
    PriorGraph
        The rewired graph, without fold graphs.
    """
    rng, tables = np.random.default_rng(seed), []
    for kind, links in prior.edges.groupby("kind", observed=True):
        edges = links[["source", "target"]].to_numpy(np.int64)
        undirected = kind == "protein_protein"
        edges = np.unique(np.sort(edges) if undirected else edges, axis=0)
        for _ in range(EDGE_SWAP_ROUND_COUNT):
            edges = _swap_targets(edges, undirected, len(prior.nodes), rng)
        edges = np.vstack([edges, edges[:, ::-1]]) if undirected else edges
        shuffled = pd.DataFrame(edges, columns=["source", "target"])
        tables.append(shuffled.assign(kind=kind, evidence="rewired"))
    edge_table = pd.concat(tables or [prior.edges], ignore_index=True)
    return replace(prior.get_for_split(None), edges=edge_table)


def rewire_fold_graphs(prior: PriorGraph, splits: Sequence[Split], seed: int) -> list[PriorGraph]:
    """Rewire each split's graph independently, so that no single draw dominates the control.

    Parameters
    ----------
    prior : PriorGraph
        Prior graph.
    splits : Sequence[Split]
        Cross-validation splits.
    seed : int
        Random seed, from which each split's seed is derived.

    Returns
    -------
    list[PriorGraph]
        One rewired graph per split.
    """
    return [rewire_graph(prior.get_for_split(split), split.derive_seed(seed)) for split in splits]


def _swap_targets(
    edges: np.ndarray, undirected: bool, n_nodes: int, rng: np.random.Generator
) -> np.ndarray:
    """Swap the targets of random edge pairs, rejecting self-loops and parallel edges."""
    edges = rng.permutation(edges)
    if undirected:
        edges = rng.permuted(edges, axis=1)
    pairs = edges[: len(edges) // 2 * 2].reshape(-1, 2, 2)
    swapped = np.stack([pairs[..., 0], pairs[:, ::-1, 1]], axis=2)
    proposed = swapped.reshape(-1, 2)
    all_edges = np.vstack([proposed, edges])
    keys = (np.sort(all_edges) if undirected else all_edges) @ [n_nodes, 1]
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_valid = (counts[inverse[: len(proposed)]] == 1) & (proposed[:, 0] != proposed[:, 1])
    accept_mask = is_valid.reshape(-1, 2).all(axis=1)
    pairs[accept_mask] = swapped[accept_mask]
    return edges

"""Removal of unused inputs from a predictor, since a rare variant's name discloses its carrier."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from omicweave.core.prior_graph import PriorGraph
from omicweave.models.base import Predictor
from omicweave.models.neural.base import FittedNetwork
from omicweave.models.neural.connectivity import SparseConnectivity
from omicweave.preprocessing.perturbation import map_components


def remove_unused_inputs[T: Predictor](model: T) -> T:
    """Return a copy of `model` with the same predictions, to be published.

    Features without a scaler are removed from the networks' inputs, and such variants from the
    prior graph. Gene and protein nodes remain, because they are also hidden nodes.
    """
    model = copy(model)
    attributes: dict[str, Any] = model.__dict__
    fixed_layers = set()
    if isinstance(prior := attributes.get("prior"), PriorGraph):
        used_names = set(getattr(model, "feature_names_in_", ()))
        nodes = prior.nodes
        node_names = nodes["layer"].astype(str) + ":" + nodes["feature"].astype(str)
        fixed_layers = set(nodes.loc[nodes["role"] != "variant", "layer"])
        node_mask = (nodes["role"] != "variant") | node_names.isin(used_names)
        attributes["prior"] = published_prior = _select_nodes(prior, node_mask.to_numpy())
        if pretrained := attributes.get("pretrained"):
            all_features, published = (
                SparseConnectivity.from_prior(graph).features for graph in (prior, published_prior)
            )
            modules = {
                name: module.select_inputs(all_features[name].isin(published[name]))
                for name, module in pretrained.modules.items()
                if name in published
            }
            attributes["pretrained"] = replace(pretrained, modules=modules)

    def redact(value: Any, _: str) -> Any:
        return _select_used_inputs(value, fixed_layers) if type(value) is FittedNetwork else value

    for name in attributes.keys() & {"networks_", "weighted_networks_"}:
        attributes[name] = map_components(attributes[name], redact)
    return model


def _select_used_inputs(member: FittedNetwork, fixed_layers: set[str]) -> FittedNetwork:
    """Remove the inputs that are always zero, except those of `fixed_layers`."""
    encoder, mask = member.encoder, ~member.encoder.unused_mask
    features: dict[str, pd.Index] = {}
    for name, feature_names in encoder.features.items():
        columns = encoder.get_layer_slice(name)
        mask[columns] |= name in fixed_layers
        features[name] = feature_names[mask[columns]]
    encoder = replace(encoder, features=features)
    return replace(member, encoder=encoder, network=member.network.select_inputs(mask))


def _select_nodes(prior: PriorGraph, mask: np.ndarray) -> PriorGraph:
    """Return the subgraph of the nodes where the boolean `mask` is True."""
    edges, indices = prior.edges, mask.cumsum() - 1
    edges = edges[mask[edges["source"]] & mask[edges["target"]]].reset_index(drop=True)
    edges = edges.assign(source=indices[edges["source"]], target=indices[edges["target"]])
    return PriorGraph(prior.nodes[mask].reset_index(drop=True), edges, prior.filter_counts)

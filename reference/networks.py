"""Dense PyTorch implementations of the published networks, as test oracles and benchmark peers."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional


class MaskedLinear(nn.Linear):
    def __init__(self, mask):
        super().__init__(*mask.shape)
        self.register_buffer("mask", torch.as_tensor(mask.T.copy(), dtype=torch.float32))

    def forward(self, inputs):
        return functional.linear(inputs, self.weight * self.mask, self.bias)


def build_adjacency_matrix(prior, kind, source_role, target_role):
    edges = prior.edges[prior.edges["kind"] == kind]
    adjacency = np.zeros((len(prior.nodes),) * 2, bool)
    adjacency[edges["source"], edges["target"]] = True
    return adjacency[prior.nodes["role"] == source_role][:, prior.nodes["role"] == target_role]


def build_mlp_head(widths, dropout):
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Dropout(dropout), nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class ReferenceNetwork(nn.Module):
    def get_layer_groups(self):
        """Return the linear layers, in one group per `NetworkLayer` of the equivalent network."""
        return [[layer] for layer in self.head if isinstance(layer, nn.Linear)]

    def flatten_parameters(self, transform=lambda parameter: parameter):
        """Concatenate `transform` of each parameter, in the order of `NeuralNetwork.parameters`."""
        tensors = []
        for layers in self.get_layer_groups():
            tensors += [transform(layer.weight)[_get_weight_mask(layer)] for layer in layers]
            tensors += [transform(layer.bias) for layer in layers]
        return torch.cat(tensors).detach().numpy()

    def compute_l1_penalty(self):
        input_layers = self.get_layer_groups()[0]
        return sum((layer.weight * getattr(layer, "mask", 1)).abs().sum() for layer in input_layers)


def _get_weight_mask(layer):
    return layer.mask > 0 if hasattr(layer, "mask") else torch.ones_like(layer.weight, dtype=bool)


class ReferenceMLP(ReferenceNetwork):
    def __init__(self, widths):
        super().__init__()
        self.head = build_mlp_head(widths, 0.0)

    def forward(self, inputs):
        return self.head(inputs)


class ReferenceTransFuse(ReferenceNetwork):
    def __init__(self, prior, hidden_sizes, n_outputs=1, dropout=0.0):
        super().__init__()
        variant_gene = build_adjacency_matrix(prior, "variant_gene", "variant", "gene")
        gene_protein = build_adjacency_matrix(prior, "gene_protein", "gene", "protein")
        ppi = build_adjacency_matrix(prior, "protein_protein", "protein", "protein")
        identity = np.eye(len(ppi), dtype=bool)
        self.sizes = [len(variant_gene), len(gene_protein), len(ppi)]
        self.input_modules = nn.ModuleList(
            map(MaskedLinear, (variant_gene, gene_protein, ppi | identity))
        )
        self.bridge = MaskedLinear(np.vstack([gene_protein, identity]))
        self.head = build_mlp_head([2 * len(ppi), *hidden_sizes, n_outputs], dropout)

    def get_layer_groups(self):
        return [list(self.input_modules), [self.bridge], *super().get_layer_groups()]

    def forward(self, inputs):
        blocks = inputs.split(self.sizes, dim=1)
        gene_hidden, protein_hidden, ppi_hidden = (
            module(x).relu() for module, x in zip(self.input_modules, blocks, strict=True)
        )
        bridge_hidden = self.bridge(torch.cat([gene_hidden, protein_hidden], dim=1)).relu()
        return self.head(torch.cat([bridge_hidden, ppi_hidden], dim=1))


class ReferenceMoFNet(ReferenceNetwork):
    def __init__(self, prior, hidden_sizes, n_outputs=1):
        super().__init__()
        variant_gene = build_adjacency_matrix(prior, "variant_gene", "variant", "gene")
        gene_protein = build_adjacency_matrix(prior, "gene_protein", "gene", "protein")
        n_genes, self.n_proteins = gene_protein.shape
        self.genes = MaskedLinear(np.vstack([variant_gene, np.eye(n_genes)]))
        self.proteins = MaskedLinear(np.vstack([gene_protein, np.eye(self.n_proteins)]))
        self.head = build_mlp_head([self.n_proteins, *hidden_sizes, n_outputs], 0.0)

    def get_layer_groups(self):
        return [[self.genes], [self.proteins], *super().get_layer_groups()]

    def forward(self, inputs):
        transcripts = self.genes(inputs[:, : -self.n_proteins]).relu()
        protein_inputs = torch.cat([transcripts, inputs[:, -self.n_proteins :]], dim=1)
        return self.head(self.proteins(protein_inputs).relu())


def train_reference_network(model, job):
    """Train on a binary outcome without early stopping; return each epoch's validation loss."""
    hyperparameters = job.hyperparameters
    inputs, labels = torch.tensor(job.data.inputs), torch.tensor(job.data.targets[:, :1])
    optimizer = torch.optim.Adam(
        model.parameters(),
        hyperparameters.learning_rate,
        weight_decay=hyperparameters.weight_decay,
        amsgrad=True,
    )

    def compute_loss(rows):
        return functional.binary_cross_entropy_with_logits(model(inputs[rows]), labels[rows])

    history, rng = [], np.random.default_rng(0)
    for _ in range(hyperparameters.epochs):
        model.train()
        for rows in np.array_split(rng.permutation(job.train_indices), job.steps_per_epoch):
            optimizer.zero_grad()
            (compute_loss(rows) + hyperparameters.l1 * model.compute_l1_penalty()).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            history.append(compute_loss(job.validation_indices).item())
    return np.array(history)


def build_dense_adjacency(training, n_neighbors, queries=None):
    """Build MOGONET's adjacency matrix among `training` subjects, or from `queries` to them.

    The query subjects, if any, precede the training subjects.
    """
    training = functional.normalize(training)
    similarities = training @ training.T
    threshold = similarities.flatten().topk(n_neighbors * len(training) + 1).values[-1]
    if queries is None:
        similarities = (similarities * (similarities >= threshold)).fill_diagonal_(0)
    else:
        cross_similarities = functional.normalize(queries) @ training.T
        similarities = torch.zeros((len(queries) + len(training),) * 2)
        similarities[: len(queries), len(queries) :] = cross_similarities * (
            cross_similarities >= threshold
        )
    return functional.normalize(
        torch.maximum(similarities, similarities.T) + torch.eye(len(similarities)), p=1
    )


class ReferenceGCN(nn.Module):
    def __init__(self, widths, dropout=0.0):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.dropout = nn.Dropout(dropout)
        for layer in self.layers:
            nn.init.xavier_normal_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, hidden, graph):
        for index, layer in enumerate(self.layers[:-1]):
            hidden = self.dropout(hidden) if index else hidden
            hidden = functional.leaky_relu(graph @ (hidden @ layer.weight.T) + layer.bias, 0.25)
        return self.layers[-1](hidden)


def build_reference_vcdn(n_classes, n_views):
    n_inputs = n_classes**n_views
    return nn.Sequential(
        nn.Linear(n_inputs, n_inputs), nn.LeakyReLU(0.25), nn.Linear(n_inputs, n_classes)
    )


def compute_cross_view_tensor(view_logits):
    return torch.einsum("ni,nj,nk->nijk", *(logits.sigmoid() for logits in view_logits)).flatten(1)

"""Gene-based association tests of the scanned traits."""

import numpy as np
import pandas as pd

from omicweave.core.formatting import format_count
from omicweave.core.layer import Layer
from omicweave.core.parallel import run_tasks
from omicweave.core.storable import Skipped
from omicweave.interpretation.followups.association_scan import TraitScan, describe_unmapped_snps
from omicweave.interpretation.followups.markers import map_genes_to_snps
from omicweave.interpretation.followups.results import (
    NO_POSITIONS,
    FollowupResult,
    concatenate_tables,
)
from omicweave.parameters.interpretation import FollowupParameters
from omicweave.stats.gene_based_association import compute_gene_p_values
from omicweave.stats.ld import get_positions
from omicweave.stats.null_model import CovariateNullModel

GENES_PER_TASK = 500


def run_gene_tests(
    scans: dict[str, TraitScan], settings: FollowupParameters, gene_locations: pd.DataFrame
) -> FollowupResult | Skipped:
    """Aggregate the SNP p-values of each scan by gene, with Bonferroni correction.

    Parameters
    ----------
    scans : dict[str, TraitScan]
        Output of `scan_traits`.
    settings : FollowupParameters
        Provides `markers.gene_window` and the significance level `alpha`.
    gene_locations : DataFrame
        Genomic coordinates of the genes.

    Returns
    -------
    FollowupResult or Skipped
        The table `genes`, with one row per trait and gene.
    """
    if not any(get_positions(scan.layer).any() for scan in scans.values()):
        return NO_POSITIONS
    tables, sentences = {}, []
    for trait, scan in scans.items():
        genes = map_genes_to_snps(scan.layer, gene_locations, settings.markers.gene_window)
        if genes.empty:
            continue
        genes = genes.sort_values("first", kind="stable", ignore_index=True)
        snp_ranges, tasks = genes[["first", "stop"]].to_numpy(), []
        for batch in np.split(snp_ranges, range(GENES_PER_TASK, len(snp_ranges), GENES_PER_TASK)):
            span = slice(batch.min(), batch.max())
            p_values = scan.test_results["p_value"].to_numpy()[span]
            layer = scan.layer.select_features(span)
            tasks.append((layer, p_values, scan.null_model, batch - span.start))
        rows = [row for batch in run_tasks(_score_batch, tasks, "Gene-based test") for row in batch]
        genes["snps"] = genes.pop("stop") - genes.pop("first")
        genes = genes.join(pd.DataFrame(rows, columns=["p_value", "components", "p_components"]))
        genes["p_adjusted"] = np.minimum(genes["p_value"] * len(genes), 1)
        genes["significant"] = genes["p_adjusted"] <= settings.alpha
        tables[trait] = genes = genes.sort_values("p_value", kind="stable")
        sentences.append(
            f"{trait} is associated with {genes['significant'].sum()} of "
            f"{format_count(len(genes), 'gene')}; the top gene is {genes['gene'].iloc[0]} "
            f"(p = {genes['p_value'].iloc[0]:.2g})."
        )
    if not tables:
        return Skipped(
            "No SNP is within followup.markers.gene_window of a gene in `gene_locations`. Check "
            "that both use the same genome build."
        )
    caveat = "Tests of adjacent genes are correlated through LD, and inherit the scan's inflation."
    caveat += describe_unmapped_snps(scans, "excluded from the gene-based tests")
    table = concatenate_tables(tables, "trait")
    return FollowupResult({"genes": table}, " ".join(sentences), caveat)


def _score_batch(
    layer: Layer, p_values: np.ndarray, model: CovariateNullModel, snp_ranges: np.ndarray
) -> list[tuple[float, int, float]]:
    return [
        compute_gene_p_values(layer.read(np.s_[i:j]), p_values[i:j], model) for i, j in snp_ranges
    ]

"""Linking of variants to genes by annotation, position, chromatin loops and eQTLs."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from omicweave.core.alleles import extract_rsids, match_variants
from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.core.layer import Layer
from omicweave.io.genotypes.variants import normalize_genome_build
from omicweave.stats.ld import get_positions, has_snps

APOE_SNPS = pd.DataFrame(
    {
        "variant": ["rs429358", "rs7412"] * 2,
        "position": [45_411_941, 45_412_079, 44_908_684, 44_908_822],
        "build": ["GRCh37"] * 2 + ["GRCh38"] * 2,
    }
)

logger = logging.getLogger(__name__)

LINK_COLUMNS = ["feature", "gene", "evidence"]
POSITIONAL_EVIDENCE = ["upstream", "loop"]
CHROMOSOME_STRIDE = 2**32


def validate_genome_builds(
    layer_name: str,
    layer: Layer,
    snps: pd.DataFrame,
    positional_tables: dict[str, pd.DataFrame],
    variant_tables: list[pd.DataFrame],
) -> None:
    """Check that the reference tables and a layer's SNPs can be on the same genome build.

    Genotype files rarely declare their build, so it is inferred from the positions of their rsIDs.

    Parameters
    ----------
    layer_name : str
        Layer name, for messages.
    layer : Layer
        Genotype layer.
    snps : DataFrame
        The layer's SNPs, with columns `variant` (rsID) and `position`.
    positional_tables : dict[str, DataFrame]
        Tables that are matched by position, by catalog entry name.
    variant_tables : list[DataFrame]
        Tables with columns `variant`, `position` and `build`, for inferring the build.

    Raises
    ------
    UserError
        If the builds differ.
    """
    declared_builds = {
        entry: table["build"].iloc[0] for entry, table in positional_tables.items() if len(table)
    }
    builds = {f"`{entry}`": build for entry, build in declared_builds.items() if build}
    common = pd.concat(
        table.loc[table["variant"].isin(snps["variant"]), ["variant", "position", "build"]]
        for table in [APOE_SNPS, *variant_tables]
    ).query("position > 0 and build != ''")
    common = common.merge(snps[["variant", "position"]], on="variant", suffixes=("", "_layer"))
    agrees = (common["position"] == common["position_layer"]).groupby(common["build"]).mean() > 0.5

    layer_build = normalize_genome_build(layer.build) or (agrees.idxmax() if agrees.any() else "")
    if layer_build:
        builds[f"layer {layer_name!r}"] = layer_build
    hint = "use files of one build, or correct `build` in the catalog."
    if len(set(builds.values())) > 1:
        details = ", ".join(f"{source} is on {build}" for source, build in builds.items())
        raise UserError(f"The genome builds differ: {details}; {hint}")
    for source, build in builds.items():
        if not agrees.get(build, True):
            raise UserError(
                f"The genome builds differ: {source} is on {build}, but the rsIDs of layer "
                f"{layer_name!r} do not match their {build} positions; {hint}"
            )
    unspecified = [f"`{entry}`" for entry, build in declared_builds.items() if not build]
    if not layer_build:
        unspecified.append(f"layer {layer_name!r}")
    for source in unspecified if builds else ():
        message = "The genome build of %s is unknown, and is assumed to be %s; set its `build`."
        logger.warning(message, source, next(iter(builds.values())))


@dataclass(frozen=True)
class RegulatoryMap:
    """Reference tables that link SNPs to genes, with current gene symbols.

    Attributes
    ----------
    upstream : int
        Length of the promoter region upstream of the transcription start site, in base pairs.
    gene_locations : DataFrame or None
        Gene coordinates.
    binding_sites : DataFrame or None
        Variants at transcription factor binding sites.
    loops : DataFrame or None
        Chromatin loops.
    eqtls : DataFrame or None
        eQTL associations.
    """

    upstream: int
    gene_locations: pd.DataFrame | None = None
    binding_sites: pd.DataFrame | None = None
    loops: pd.DataFrame | None = None
    eqtls: pd.DataFrame | None = None

    def link_variants_to_genes(self, layer_name: str, layer: Layer) -> pd.DataFrame:
        """Link the variants of a layer to genes.

        Parameters
        ----------
        layer_name : str
            Layer name, for messages.
        layer : Layer
            Layer of SNPs or mutated genes.

        Returns
        -------
        DataFrame
            Columns `feature`, `gene`, `evidence` and `kept`, ordered by evidence: annotation or
            mutation, upstream, loop, eQTL. If there are `binding_sites`, `kept` is False for
            positional links outside them.

        Raises
        ------
        UserError
            If genome builds or chromosome names differ.
        """
        is_snp = has_snps(layer)
        genes = layer.features["gene"].str.split().explode().dropna()
        annotated = {"feature": genes.index, "gene": genes.to_numpy()}
        tables = [pd.DataFrame(annotated).assign(evidence="annotation" if is_snp else "mutation")]
        snps = self._locate_snps(layer)
        if len(snps) and self.gene_locations is not None:
            tables.append(self._link_by_position(layer_name, layer, snps, self.gene_locations))
        elif is_snp and genes.empty and self.eqtls is None:
            requirement = "`gene_locations` in the catalog" if len(snps) else "positions"
            message = "The SNPs of layer %r need %s to be nodes of the prior graph."
            logger.warning(message, layer_name, requirement)
        if self.eqtls is not None:
            pairs = match_variants(layer, self.eqtls[self.eqtls["significant"]])
            tables.append(pairs.assign(evidence="eqtl")[LINK_COLUMNS])
        links = pd.concat(tables, ignore_index=True)
        is_positional = links["evidence"].isin(POSITIONAL_EVIDENCE)
        is_at_site = links["feature"].isin(self._select_binding_site_snps(layer, snps))
        return links.assign(kept=~is_positional | is_at_site)

    def _locate_snps(self, layer: Layer) -> pd.DataFrame:
        """Return the SNPs with a position in the layer, or else in `binding_sites`."""
        snps = layer.features.filter(["chromosome", "position"]).reset_index(names="feature")
        snps["variant"] = extract_rsids(snps["feature"])
        if "position" in snps:
            return snps[get_positions(layer) > 0]
        if self.binding_sites is None:
            return snps[:0]
        return snps.merge(self.binding_sites.query("position > 0"), on="variant")

    def _link_by_position(
        self, layer_name: str, layer: Layer, snps: pd.DataFrame, genes: pd.DataFrame
    ) -> pd.DataFrame:
        positional_tables = {"gene_locations": genes, "loops": self.loops}
        if self.binding_sites is not None and not self._has_site_rsids(snps):
            positional_tables["binding_sites"] = self.binding_sites
        variant_tables = [table for table in (self.binding_sites, self.eqtls) if table is not None]
        provided = {entry: table for entry, table in positional_tables.items() if table is not None}
        validate_genome_builds(layer_name, layer, snps, provided, variant_tables)
        if not snps["chromosome"].isin(genes["chromosome"]).any():
            raise UserError(
                f"Layer {layer_name!r}: expected the chromosome names of `gene_locations` "
                f"({format_examples(genes['chromosome'].unique())}), got "
                f"{format_examples(snps['chromosome'].unique())}; rename the chromosomes."
            )

        is_forward = (genes["strand"] == "+").to_numpy()
        tss = np.where(is_forward, genes["start"], genes["end"])
        promoters = genes[["gene", "chromosome"]].assign(
            start=tss - is_forward * self.upstream, end=tss + ~is_forward * self.upstream
        )
        regions = [promoters.assign(evidence="upstream")]
        for proximal, distal in ("12", "21") if self.loops is not None else ():
            proximal_anchors = _get_anchors(self.loops, proximal)
            promoter_rows, loop_rows = find_interval_overlaps(promoters, proximal_anchors)
            targets = promoters["gene"].to_numpy()[promoter_rows]
            distal_anchors = _get_anchors(self.loops, distal).iloc[loop_rows]
            regions.append(distal_anchors.assign(gene=targets, evidence="loop"))
        table = pd.concat(regions)
        intervals = snps.assign(start=snps["position"], end=snps["position"])
        snp, region = find_interval_overlaps(intervals, table)
        return table.iloc[region].assign(feature=snps["feature"].to_numpy()[snp])[LINK_COLUMNS]

    def _has_site_rsids(self, snps: pd.DataFrame) -> bool:
        sites = self.binding_sites
        return sites is not None and bool(sites["variant"].isin(snps["variant"]).any())

    def _select_binding_site_snps(self, layer: Layer, snps: pd.DataFrame) -> pd.Series:
        """Match SNPs to `binding_sites` by rsID, or by position on one build; all if None."""
        sites = self.binding_sites
        if sites is None or snps.empty:
            return snps["feature"]
        is_listed = snps["variant"].isin(sites["variant"])
        builds = {sites["build"].iloc[0], normalize_genome_build(layer.build)}
        if self.gene_locations is not None:
            builds.add(self.gene_locations["build"].iloc[0])
        if len(builds - {""}) <= 1:
            keys = ["chromosome", "position"]
            candidates = sites.loc[sites["position"].isin(snps["position"]), keys]
            is_listed |= snps["feature"].isin(snps.merge(candidates, on=keys)["feature"])
        return snps.loc[is_listed, "feature"]


def find_interval_overlaps(
    items: pd.DataFrame, regions: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Find all overlapping pairs of closed genomic intervals.

    Parameters
    ----------
    items : DataFrame
        Columns `chromosome`, `start` and `end`. The search cost grows with the longest item.
    regions : DataFrame
        Table with the same columns.

    Returns
    -------
    item_rows, region_rows : ndarray of shape (n_pairs,)
        Row indices of each pair, ordered by region.
    """
    codes = pd.factorize(np.concatenate([items["chromosome"], regions["chromosome"]]))[0]
    offsets = np.split(codes[:, None] * CHROMOSOME_STRIDE, [len(items)])
    (start, end), (region_start, region_end) = (
        (table[["start", "end"]].to_numpy(np.int64) + offset).T
        for table, offset in zip((items, regions), offsets, strict=True)
    )
    order = np.argsort(start, kind="stable")
    lower = np.searchsorted(start[order], region_start - (end - start).max(initial=0))
    counts = np.searchsorted(start[order], region_end, side="right") - lower
    region = np.repeat(np.arange(len(regions)), counts)
    item = order[np.arange(len(region)) + np.repeat(lower - (counts.cumsum() - counts), counts)]
    is_overlap = end[item] >= region_start[region]
    return item[is_overlap], region[is_overlap]


def _get_anchors(loops: pd.DataFrame, side: str) -> pd.DataFrame:
    return pd.DataFrame({name: loops[name + side] for name in ("chromosome", "start", "end")})

"""Manhattan, QQ, regional association and PheWAS plots.

Each plotting function returns a Matplotlib figure, or None if there is no value to plot.
"""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from omicweave.report.formatting import truncate_text
from omicweave.report.plots.common import (
    BLUE,
    GRAY,
    LIGHT_GRAY,
    LOG_P_LABEL,
    ORANGE,
    RED,
    SEQUENTIAL_COLORMAP,
    SKY_BLUE,
    TEXT_COLOR,
    annotate_points,
    create_figure,
    create_subplots,
    set_row_labels,
)

MAX_GENE_TRACKS = 5
CHARACTERS_PER_AXIS = 95
"""Approximate number of small-font characters that fit along a full-width axis."""


def plot_manhattan(snps: pd.DataFrame, thresholds: pd.Series) -> Figure | None:
    """Draw one Manhattan plot per trait.

    Parameters
    ----------
    snps : DataFrame
        Has the columns `trait`, `chromosome`, `position`, `log10_p`, `feature` and `lead` (bool).
    thresholds : Series
        Significance threshold on the p-value, indexed by trait.
    """
    if (snps := snps.dropna(subset="log10_p")).empty:
        return None
    snps = snps.merge(_compute_genome_coordinates(snps))
    ticks: dict[float, str] = {}
    spans = snps.groupby("chromosome")["x"].agg(["min", "max"])
    for name, center in spans.mean(axis=1).sort_values().items():
        if not ticks or center - max(ticks) > (len(name) + 0.6) / CHARACTERS_PER_AXIS:
            ticks[center] = name

    traits = list(snps.groupby("trait", sort=False))
    figure, axes = create_subplots(len(traits), 2.5 if len(traits) == 1 else 1.8, column_count=1)
    for ax, (trait, panel) in zip(axes, traits, strict=True):
        for parity, subset in panel.groupby("odd"):
            _plot_points(ax, subset["x"], subset["log10_p"], (BLUE, SKY_BLUE)[parity])
        lead_snps = panel[panel["lead"]]
        ax.plot(lead_snps["x"], lead_snps["log10_p"], "D", color=ORANGE, markeredgecolor="white")
        log_threshold = -np.log10(thresholds[trait])
        ax.axhline(log_threshold, color=RED, linestyle="--", linewidth=0.8)
        ax.set_ylim(0, 1.2 * np.fmax(log_threshold, panel["log10_p"].max()))
        ax.set(xlim=(-0.01, 1.01), ylabel=LOG_P_LABEL, title=truncate_text(trait, 80))
        ax.set_xticks(list(ticks), list(ticks.values()), size=7.5)
    axes[-1].set_xlabel("Chromosome")
    for ax, (_, panel) in zip(axes, traits, strict=True):
        lead_snps = panel[panel["lead"]].nlargest(50, "log10_p").drop_duplicates("chromosome")
        annotate_points(
            ax, zip(lead_snps["x"], lead_snps["log10_p"], lead_snps["feature"], strict=True)
        )
    return figure


def plot_qq(points: pd.DataFrame, inflation: pd.Series) -> Figure | None:
    """Draw one QQ plot per trait.

    Parameters
    ----------
    points : DataFrame
        Has the columns `trait`, `expected`, `observed`, and the confidence band `low` and `high`.
    inflation : Series
        Genomic inflation factor, indexed by trait.
    """
    if (points := points.dropna(subset="observed")).empty:
        return None
    traits = list(points.groupby("trait", sort=False))
    figure, axes = create_subplots(len(traits), 2.4)
    figure.set_figwidth(min(figure.get_figwidth(), 3.2 * len(traits)))
    for ax, (trait, panel) in zip(axes, traits, strict=True):
        panel = panel.sort_values("expected")
        bounds = panel["low"], panel["high"]
        ax.fill_between(panel["expected"], *bounds, color=LIGHT_GRAY, rasterized=True)
        ax.plot(*2 * [[0, panel["expected"].max()]], color=GRAY, linewidth=0.8)
        _plot_points(ax, panel["expected"], panel["observed"], BLUE)
        title = f"{truncate_text(trait, 20)}, \N{GREEK SMALL LETTER LAMDA} = {inflation[trait]:.2f}"
        ax.set(xlabel=f"Expected {LOG_P_LABEL}", ylabel=f"Observed {LOG_P_LABEL}", title=title)
    return figure


def plot_locus(snps: pd.DataFrame, genes: pd.DataFrame) -> Figure | None:
    """Draw a regional association plot above a gene track.

    Parameters
    ----------
    snps : DataFrame
        Has the columns `feature`, `chromosome`, `position`, `log10_p`, `lead` (the name of the lead
        SNP) and `r2` (the LD with it).
    genes : DataFrame
        Has the columns `gene`, `start` and `end`, in base pairs.
    """
    if (snps := snps.dropna(subset="log10_p")).empty:
        return None
    megabases = snps["position"] / 1e6
    margin = max(0.005, 0.04 * (megabases.max() - megabases.min()))
    x_min, x_max = megabases.min() - margin, megabases.max() + margin
    lead = snps[snps["feature"] == snps["lead"]]
    tracks = _assign_gene_tracks(genes, x_min, x_max, megabases[lead.index].mean())
    track_count = max(tracks["track"], default=-1) + 1
    figure = create_figure(2.2 + 0.27 * track_count)
    ax, *gene_axes = figure.subplots(
        1 + bool(track_count),
        squeeze=False,
        sharex=True,
        height_ratios=[7, track_count][: 1 + bool(track_count)],
    ).flat
    style = {"vmin": 0, "vmax": 1, "edgecolors": GRAY, "linewidths": 0.3}
    cmap = f"{SEQUENTIAL_COLORMAP}_r"
    scatter = ax.scatter(megabases, snps["log10_p"], 22, snps["r2"], cmap=cmap, **style)
    ax.plot(megabases[lead.index], lead["log10_p"], "D", color=ORANGE, markersize=7, mec=TEXT_COLOR)
    ax.set(xlim=(x_min, x_max), ylim=(0, 1.18 * max(snps["log10_p"].max(), 1)), ylabel=LOG_P_LABEL)
    ax.xaxis.set_major_locator(MaxNLocator(6))
    figure.colorbar(scatter, ax=ax, label="r\N{SUPERSCRIPT TWO} with the lead SNP", pad=0.02)
    for gene_ax in gene_axes:
        gene_ax.hlines(tracks["track"], tracks["start"], tracks["end"], BLUE, linewidth=3)
        for gene in tracks.itertuples():
            y = gene.track - 0.15
            gene_ax.text(gene.center, y, gene.gene, ha="center", size=7, style="italic")
        gene_ax.set(
            ylim=(track_count - 0.6, -0.75), yticks=[], ylabel="Genes" if track_count > 1 else ""
        )
    figure.axes[len(gene_axes)].set_xlabel(
        f"Position on chromosome {snps['chromosome'].iloc[0]} (Mb)"
    )
    annotate_points(ax, zip(megabases[lead.index], lead["log10_p"], lead["feature"], strict=True))
    return figure


def plot_phewas(rows: pd.DataFrame) -> Figure | None:
    """Plot `log10_p` of each `trait` by `domain`, with one panel per `query`."""
    if (rows := rows.dropna(subset="log10_p")).empty:
        return None
    queries = list(rows.groupby("query", sort=False))
    heights = [panel["domain"].nunique() + 1 for _, panel in queries]
    figure = create_figure(0.19 * sum(heights) + 0.5 * len(queries) + 0.2)
    axes = figure.subplots(len(queries), squeeze=False, height_ratios=heights).ravel()
    for ax, (query, panel) in zip(axes, queries, strict=True):
        top_traits = panel.sort_values("log10_p", ascending=False).drop_duplicates("domain")
        for significant, subset in panel.groupby("significant"):
            row = pd.Index(top_traits["domain"]).get_indexer(subset["domain"])
            style = {"color": BLUE} if significant else {"color": GRAY, "fillstyle": "none"}
            ax.plot(subset["log10_p"], row, "o", **style)
        for row, trait in enumerate(top_traits["trait"]):
            transform = ax.get_yaxis_transform()
            ax.text(1.02, row, truncate_text(trait, 44), transform=transform, va="center", size=7.5)
        set_row_labels(ax, top_traits["domain"], 26)
        ax.set_xlim(0, 1.05 * max(top_traits["log10_p"].max(), 1))
        ax.xaxis.set_major_locator(MaxNLocator(5))
        ax.set_title(truncate_text(query))
        ax.grid(axis="y")
    axes[-1].set_xlabel(LOG_P_LABEL)
    return figure


def _compute_genome_coordinates(snps: pd.DataFrame) -> pd.DataFrame:
    """Map each site to an `x` in [0, 1], compressing long gaps between SNPs."""
    sites = snps[["chromosome", "position"]].drop_duplicates()
    sites = sites.assign(order=pd.factorize(sites["chromosome"])[0])
    sites = sites.sort_values(["order", "position"])
    gaps = sites.groupby("order")["position"].diff()
    gaps = gaps.clip(upper=10 * gaps.quantile(0.9))
    x = gaps.fillna(gaps.sum() / 200 + 1).cumsum()
    return sites.assign(x=x / x.max(), odd=sites["order"] % 2)


def _plot_points(ax: Axes, x: pd.Series, y: pd.Series, color: str) -> None:
    ax.plot(x, y, "o", color=color, markersize=2.6, markeredgewidth=0, rasterized=True)


def _assign_gene_tracks(
    genes: pd.DataFrame, x_min: float, x_max: float, lead_position: float
) -> pd.DataFrame:
    """Assign each gene to the first track with space, in order of distance to `lead_position`."""
    genes = genes.assign(start=genes["start"] / 1e6, end=genes["end"] / 1e6)
    genes = genes[(genes["start"] <= x_max) & (genes["end"] >= x_min)]
    distance = np.maximum(genes["start"] - lead_position, lead_position - genes["end"])
    tracks: list[list[pd.Interval]] = [[] for _ in range(MAX_GENE_TRACKS)]
    records = []
    for gene in genes.iloc[distance.argsort()].itertuples():
        name = truncate_text(gene.gene, 16)
        start, end = max(gene.start, x_min), min(gene.end, x_max)
        half_width = 0.6 * (x_max - x_min) * (len(name) + 2) / CHARACTERS_PER_AXIS
        center = np.clip((start + end) / 2, x_min + half_width, x_max - half_width)
        extent = pd.Interval(min(start, center - half_width), max(end, center + half_width))
        for track, occupied in enumerate(tracks):
            if not any(map(extent.overlaps, occupied)):
                occupied.append(extent)
                records.append((name, start, end, center, track))
                break
    return pd.DataFrame(records, columns=["gene", "start", "end", "center", "track"])

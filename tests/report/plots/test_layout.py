"""Label layout in figures that are denser than those of the toy cohort."""

import networkx as nx
import numpy as np
import pandas as pd

from omicweave.report.builder import build_figure_and_table_files, render_page
from omicweave.report.document import ReportSection
from omicweave.report.plots.basic import plot_heatmap
from omicweave.report.plots.common import export_figure, use_report_style
from omicweave.report.plots.genome import plot_locus, plot_manhattan
from omicweave.report.plots.network import plot_enrichment_map
from tests.report.browser import open_in_browser


def iter_dense_figures():
    rng = np.random.default_rng(0)
    terms = pd.DataFrame({"term_id": range(40), "term": "regulation of a process " * 5})
    terms = terms.assign(
        overlap=rng.integers(2, 30, 40),
        q_value=10 ** -rng.uniform(2, 9, 40),
        cluster=np.arange(40) // 8,
        representative=np.arange(40) % 8 == 0,
    )
    edges = nx.to_pandas_edgelist(nx.caveman_graph(5, 8)).assign(similarity=0.5)
    yield plot_enrichment_map(terms, edges)

    lengths = np.linspace(250, 20, 24).astype(int)
    snps = pd.DataFrame(
        (f"rs{10**7 + chromosome * 1000 + j}", str(chromosome + 1), j * 10**6)
        for chromosome, length in enumerate(lengths)
        for j in range(length)
    ).set_axis(["feature", "chromosome", "position"], axis=1)
    snps = snps.assign(trait="height", lead=snps.index < 20, log10_p=9.0 * (snps.index < 20))
    yield plot_manhattan(snps, pd.Series({"height": 5e-8}))

    starts = np.sort(rng.integers(0, 19 * 10**6, 80))
    genes = pd.DataFrame({"gene": [f"ZNF{j}WWA" for j in range(80)], "start": starts})
    region = snps.head(20).assign(lead=snps["feature"][0], r2=0.5)
    yield plot_locus(region, genes.assign(end=starts + 30_000))

    cells = pd.MultiIndex.from_product([range(24), range(54)], names=["gene", "tissue"]).to_frame()
    cells = cells.assign(tissue="Brain - region " + cells["tissue"].astype(str), value=1.0)
    yield plot_heatmap(cells, "gene", "tissue", "value", "Expression", signed=False)


def test_dense_labels_do_not_overlap(tmp_path):
    with use_report_style():
        figures = [
            export_figure(figure, f"figure_{number}", "", "", pd.DataFrame())
            for number, figure in enumerate(iter_dense_figures())
        ]
    sections = [ReportSection("dense", "Dense", figures)]
    path = tmp_path / "page.html"
    path.write_text(
        render_page("", "", sections, build_figure_and_table_files(sections), 10), "utf-8"
    )
    with open_in_browser(path) as browser:
        assert browser.page.locator("svg text").count() > 200
        assert browser.collect_errors() == []

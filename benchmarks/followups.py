"""Benchmarks of the association scan, enrichment and mediation against statsmodels and SciPy."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import statsmodels.api as sm
from bed_reader import open_bed, to_bed
from scipy import stats
from statsmodels.stats.mediation import Mediation

from benchmarks.timing import Benchmark
from omicweave.core.cohort import Outcome
from omicweave.core.layer import BedFile, Layer
from omicweave.parameters.interpretation import EnrichmentParameters
from omicweave.stats.association_scan import run_association_scan
from omicweave.stats.enrichment import run_over_representation_analysis
from omicweave.stats.mediation import estimate_mediation_effects
from omicweave.stats.null_model import CovariateNullModel

SUBJECT_COUNT = 1000
PEER_SNP_COUNT = 100


def iter_benchmarks(scale: int) -> Iterator[Benchmark]:
    rng = np.random.default_rng(scale)
    with TemporaryDirectory() as directory:
        yield make_scan_benchmark(Path(directory) / "genotypes.bed", 5000 * scale, rng)
    yield make_enrichment_benchmark(1500 * scale, rng)
    yield make_mediation_benchmark(500 * scale, rng)


def fit_null_model(outcome, covariates):
    n = len(covariates)
    return CovariateNullModel.from_trait(outcome, covariates, np.arange(n), np.ones(n, bool))


def make_scan_benchmark(path, n_snps, rng):
    """Benchmark a linear model with five covariates on a PLINK .bed file, per SNP."""
    to_bed(path, rng.integers(0, 3, (n_snps, SUBJECT_COUNT), np.int8).T, num_threads=1)
    covariates = rng.standard_normal((SUBJECT_COUNT, 5))
    trait = covariates[:, 0] + rng.standard_normal(SUBJECT_COUNT)
    source, features = BedFile(path, (SUBJECT_COUNT, n_snps)), pd.DataFrame(index=range(n_snps))
    layer = Layer("variant", features, source, np.arange(SUBJECT_COUNT), np.arange(n_snps))

    def run_omicweave():
        [tests] = run_association_scan(
            layer, [fit_null_model(Outcome("continuous", trait), covariates)], 10
        )
        return tests["p_value"][:PEER_SNP_COUNT]

    def run_peer():
        with open_bed(path, iid_count=SUBJECT_COUNT, sid_count=n_snps) as bed:
            genotypes = bed.read(np.s_[:, :PEER_SNP_COUNT], num_threads=1)
        design = sm.add_constant(covariates)
        return [sm.OLS(trait, np.c_[snp, design]).fit().pvalues[0] for snp in genotypes.T]

    def read_genotypes():
        for chunk in layer.iter_chunks():
            layer.read(chunk)

    return Benchmark(
        "association_scan",
        f"{SUBJECT_COUNT} x {n_snps} SNPs",
        run_omicweave,
        "statsmodels OLS for each SNP",
        run_peer,
        omicweave_units=n_snps,
        peer_units=PEER_SNP_COUNT,
        check_agreement=lambda *results: np.testing.assert_allclose(*results, rtol=1e-6),
        run_lower_bound=read_genotypes,
    )


def make_enrichment_benchmark(n_terms, rng):
    genes = np.array([f"G{j}" for j in range(20_000)], object)
    sizes = np.clip(rng.lognormal(3.2, 1, n_terms), 5, 2000).astype(int)
    gene_sets = {
        f"T{k}": set(rng.choice(genes, size, replace=False)) for k, size in enumerate(sizes)
    }
    rows = [(term, term, gene) for term, term_genes in gene_sets.items() for gene in term_genes]
    table = pd.DataFrame(rows, columns=["term_id", "term", "gene"]).astype("category")
    background, query = set(genes[:12_000]), set(genes[:150])

    def run_peer():
        rows = []
        for term, term_genes in gene_sets.items():
            if 3 <= (size := len(term_genes & background)) <= 500:
                overlap = sorted(term_genes & query)
                rows.append((term, size, len(overlap), " ".join(overlap)))
        results = pd.DataFrame(rows, columns=["term", "size", "overlap", "genes"])
        p = stats.hypergeom.sf(results["overlap"] - 1, len(background), results["size"], len(query))
        return results.assign(p=p, q_value=stats.false_discovery_control(p)).sort_values("p")

    return Benchmark(
        "enrichment",
        f"{n_terms} terms",
        lambda: run_over_representation_analysis(query, background, table, EnrichmentParameters()),
        "set intersections and scipy hypergeom",
        run_peer,
        check_agreement=lambda *tables: np.testing.assert_allclose(*(t["q_value"] for t in tables)),
    )


def make_mediation_benchmark(n, rng):
    """Benchmark mediation analysis of a binary outcome with two covariates, per resample."""
    snp, covariates = rng.binomial(2, 0.3, n).astype(float), rng.standard_normal((n, 2))
    mediator = 0.6 * snp + rng.standard_normal(n)
    cases = (0.8 * mediator + 0.3 * snp + rng.logistic(size=n) > 0.5).astype(float)
    outcome, design = Outcome("binary", cases, ("no", "yes")), np.c_[snp, covariates, np.ones(n)]
    n_resamples, n_peer_resamples = 200, 40

    def run_peer():
        outcome_model = sm.GLM(cases, np.c_[mediator, design], sm.families.Binomial())
        mediation = Mediation(outcome_model, sm.OLS(mediator, design), [1, 0], 0)
        return mediation.fit("boot", n_peer_resamples, rng=0).ACME_avg.mean()

    return Benchmark(
        "mediation",
        f"{n} subjects",
        lambda: estimate_mediation_effects(
            snp, mediator, fit_null_model(outcome, covariates), n_resamples, [0]
        )["indirect"],
        "statsmodels Mediation, bootstrap",
        run_peer,
        omicweave_units=n_resamples,
        peer_units=n_peer_resamples,
        check_agreement=lambda *results: np.testing.assert_allclose(*results, rtol=0.2),
    )

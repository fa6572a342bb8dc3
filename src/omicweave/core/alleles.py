"""Variant matching and allele harmonization between genotype files and reference tables."""

from dataclasses import replace

import numpy as np
import pandas as pd

from omicweave.core.layer import Layer

ALLELE_COLUMNS = ["counted_allele", "other_allele"]
STRAND_AMBIGUOUS = ("AT", "TA", "CG", "GC")
UNKNOWN_ALLELE_PREFIX = "not "
"""Prefix of an allele that a file omits: "not A" is the unknown allele paired with A."""
BASE_COMPLEMENTS = {
    prefix + base: prefix + complement
    for prefix in ("", UNKNOWN_ALLELE_PREFIX.upper())
    for base, complement in zip("ATCG", "TAGC", strict=True)
}


def match_variants(layer: Layer, table: pd.DataFrame) -> pd.DataFrame:
    """Match the rows of a reference table to the SNPs of a layer.

    A row matches by name or rsID; by position and both alleles, unless the genome builds are known
    to differ; or, if it has no alleles, by position alone on the same known build. Alleles are
    compared by `compare_alleles`, so they may be swapped or on the other strand.

    Parameters
    ----------
    layer : Layer
        The genotypes.
    table : DataFrame
        Has the columns variant, chromosome, position, effect_allele, other_allele and build.

    Returns
    -------
    matches : DataFrame
        The matching rows with the added columns `feature` and `sign`. `sign` converts an effect of
        `effect_allele` to an effect of the counted allele, and is NaN if the alleles are
        strand-ambiguous or do not match.
    """
    snp_columns = ["chromosome", "position", *ALLELE_COLUMNS]
    snps = layer.features.reindex(columns=snp_columns, fill_value="").reset_index(names="feature")
    snps = snps.rename(columns={"other_allele": "uncounted_allele"})
    snps["variant"] = extract_rsids(snps["feature"])
    rows = table.reset_index(drop=True).reset_index(names="row")
    aliases = rows[rows["variant"].str.contains(",", regex=False)]  # several rsIDs for one site
    aliases = aliases.assign(variant=[ids.split(",") for ids in aliases["variant"]]).explode(
        "variant"
    )
    by_name = rows[rows["variant"].isin(snps["variant"])]
    matches = pd.concat([by_name, aliases]).merge(
        snps.drop(columns=["chromosome", "position"]), on="variant"
    )
    if "position" in layer.features:
        by_position = rows[rows["position"].isin(snps["position"]) & (rows["position"] > 0)]
        by_position = by_position.merge(snps.drop(columns="variant"), on=["chromosome", "position"])
        same_build = by_position["build"] == layer.build
        comparable = same_build | (by_position["build"] == "") | (layer.build is None)
        matched = (_compute_allele_signs(by_position) != 0) & comparable  # NaN also matches
        matches = pd.concat(
            [matches, by_position[matched | (same_build & (by_position["other_allele"] == ""))]]
        )
    matches = matches.drop_duplicates(["row", "feature"]).sort_values("row", kind="stable")
    signs = _compute_allele_signs(matches)
    matches["sign"] = np.where(signs == 0, np.nan, signs)
    return matches[[*table.columns, "feature", "sign"]].reset_index(drop=True)


def extract_rsids(variant_ids: pd.Series) -> pd.Series:
    """Extract "rs123" from "rs123_A" or "rs123:1:500:A:G"; other IDs are unchanged."""
    return variant_ids.str.extract(r"^(rs\d+)(?:[_:]|$)")[0].fillna(variant_ids)


def _compute_allele_signs(pairs: pd.DataFrame) -> np.ndarray:
    """Return 1 if the effect allele is counted, -1 if not, NaN if ambiguous, 0 on a mismatch."""
    reference, new = (
        pairs[[f"{prefix}_allele" for prefix in prefixes]].set_axis(ALLELE_COLUMNS, axis="columns")
        for prefixes in (("effect", "other"), ("counted", "uncounted"))
    )
    status, swap_mask = compare_alleles(reference, new)
    is_mismatch = (status == "other alleles") | (reference == "").any(axis=1).to_numpy()
    return np.select([is_mismatch, status == "strand ambiguous", swap_mask], [0, np.nan, -1], 1)


def compare_alleles(reference: pd.DataFrame, new: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Compare the alleles of SNPs that are paired by row.

    A/T and C/G SNPs are strand-ambiguous and are never classified as strand-flipped. A file with
    few samples may omit an unobserved allele; it must be oriented as if both were present.

    Parameters
    ----------
    reference, new : DataFrame
        The `ALLELE_COLUMNS` of the reference, such as a model's training data, and of the new file.

    Returns
    -------
    status : ndarray of shape (n_snps,)
        "matched", "alleles swapped", "strand flipped", "strand ambiguous" or "other alleles".
    swap_mask : ndarray of shape (n_snps,)
        True where the new file counts the reference's other allele.
    """
    pairs = np.hstack([table[ALLELE_COLUMNS].fillna("").to_numpy() for table in (reference, new)])
    code_by_pair: dict[tuple[str, ...], int] = {}  # compare only the few distinct pairs
    codes = [code_by_pair.setdefault(tuple(row), len(code_by_pair)) for row in pairs.tolist()]
    expected, actual = np.hsplit(np.char.upper(np.array([*code_by_pair], str)).reshape(-1, 4), 2)
    flipped = np.array([BASE_COMPLEMENTS.get(base, "") for base in actual.flat], str).reshape(-1, 2)
    same, swapped = (
        _match_allele_pairs(expected, actual),
        _match_allele_pairs(expected, actual[:, ::-1]),
    )
    other_strand = (
        ~same & ~swapped & (flipped != "").all(axis=1) & ~_is_unknown(expected).any(axis=1)
    )
    flipped_same, flipped_swapped = (
        other_strand & _match_allele_pairs(expected, pair) for pair in (flipped, flipped[:, ::-1])
    )
    ambiguous = np.isin(
        [np.char.add(*pair.T) for pair in (expected, actual)], STRAND_AMBIGUOUS
    ).any(0)
    status = np.select(
        [(same | swapped) & ambiguous, same, swapped, flipped_same | flipped_swapped],
        ["strand ambiguous", "matched", "alleles swapped", "strand flipped"],
        "other alleles",
    )
    return status[codes], ((swapped & ~same) | flipped_swapped)[codes]


def _is_unknown(alleles: np.ndarray) -> np.ndarray:
    return np.char.startswith(alleles, UNKNOWN_ALLELE_PREFIX.upper())


def _match_allele_pairs(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Test whether both alleles can be equal, where "not A" matches any allele except A."""

    def can_match(pattern: np.ndarray, allele: np.ndarray) -> np.ndarray:
        negated = np.char.add(UNKNOWN_ALLELE_PREFIX.upper(), allele)
        return _is_unknown(pattern) & ~_is_unknown(allele) & (pattern != negated)

    return ((left == right) | can_match(left, right) | can_match(right, left)).all(axis=1)


def swap_alleles(layer: Layer, variants: pd.Index) -> Layer:
    """Return `layer` with the counted and other alleles of `variants` exchanged."""
    snps, swap_mask = layer.features, layer.features.index.isin(variants)
    counted, other = snps["counted_allele"], snps["other_allele"]
    features = snps.assign(
        counted_allele=counted.mask(swap_mask, other.to_numpy()),
        other_allele=other.mask(swap_mask, counted.to_numpy()),
    )
    return replace(layer.swap_allele_counts(swap_mask), features=features)

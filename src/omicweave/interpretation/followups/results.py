"""Result container and file export of the follow-up analyses."""

from dataclasses import dataclass

import pandas as pd

from omicweave.core.storable import Skipped, Storable

NO_POSITIONS = Skipped(
    "The tested SNPs have no positions. Provide the genotypes as bed, pgen or VCF files with "
    "positions, or as a .raw file with a .bim or .pvar file in the same directory."
)


@dataclass(frozen=True, eq=False)
class FollowupResult(Storable):
    """Aggregate tables and text of one follow-up analysis."""

    tables: dict[str, pd.DataFrame]
    """Tables by name, the main one first. They are published, so none has subject-level rows."""
    summary: str
    """Main result, as complete sentences."""
    caveat: str = ""
    """Limitations, as complete sentences."""
    uses_selection_subjects: bool = False
    """Whether the test reuses the subjects of feature selection, which biases p-values downward."""


FollowupResults = dict[str, FollowupResult | Skipped]
"""One entry per key of `registry.FOLLOWUPS`, in that order."""


def concatenate_tables(tables: dict[str, pd.DataFrame], label: str) -> pd.DataFrame:
    """Concatenate `tables` by row, with their keys in a first column named `label`."""
    nonempty = {name: table for name, table in tables.items() if len(table)}
    return pd.concat(nonempty or tables, names=[label]).reset_index(0).reset_index(drop=True)


def build_followup_files(followups: FollowupResults) -> dict[str, pd.DataFrame]:
    """Return all tables by file name, plus overview.csv with each summary or skip reason."""
    files, overview = {}, []
    for key, result in followups.items():
        if isinstance(result, Skipped):
            overview.append((key, False, result.reason, ""))
            continue
        overview.append((key, True, result.summary, result.caveat))
        for name, table in result.tables.items():
            files[f"{key}.csv" if len(result.tables) == 1 else f"{key}_{name}.csv"] = table
    files["overview.csv"] = pd.DataFrame(overview, columns=["analysis", "run", "summary", "caveat"])
    return files

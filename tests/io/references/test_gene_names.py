from omicweave.io.references.gene_names import (
    GeneSymbolResolver,
    is_date_like,
    resolve_gene_symbols,
)

HGNC = """hgnc_id\tsymbol\talias_symbol\tprev_symbol\tentrez_id\tensembl_gene_id
HGNC:1\tAPOE\t"AD2|SHARED"\t\t348\tENSG00000130203
HGNC:2\tKMT2C\t"APOE|SHARED"\tMLL3\t58508\t
HGNC:3\tC1orf2\tMLL3\t\t\t
"""


def test_symbol_precedence(tmp_path):
    (tmp_path / "hgnc.txt").write_text(HGNC)
    ids = ["apoe", "MLL3", "AD2", "348", "ENSG00000130203.10", "C1ORF2", "SHARED", "AC012345.1"]
    expected = ["APOE", "KMT2C", "APOE", "APOE", "APOE", "C1orf2", "SHARED", "AC012345.1"]
    resolver = GeneSymbolResolver.from_file(tmp_path / "hgnc.txt")
    assert list(resolve_gene_symbols(ids, resolver)) == expected


def test_custom_mapping_table(tmp_path):
    (tmp_path / "map.csv").write_text("EntrezID,GeneSymbol\n11816,Apoe\n")
    assert GeneSymbolResolver.from_file(tmp_path / "map.csv").get_symbol("11816") == "Apoe"


def test_no_resolver_strips_only_ensembl_versions():
    ids = ["ENSG00000130203.10", "ENSMUSG00000002985.3", "AC012345.1"]
    expected = ["ENSG00000130203", "ENSMUSG00000002985", "AC012345.1"]
    assert list(resolve_gene_symbols(ids, None)) == expected


def test_is_date_like():
    assert all(map(is_date_like, ["1-Mar", "2-Sep", "Sep-04", "2009-09-01", "01/03/2024"]))
    assert not any(map(is_date_like, ["MARCH1", "SEPT2", "DEC1", "Oct-4", "14-3-3"]))

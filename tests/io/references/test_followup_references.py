import shutil

import numpy as np
import pandas as pd
import pytest

from omicweave.core.errors import UserError
from omicweave.io.references.associations import read_eqtls, read_gwas_atlas, read_gwas_catalog
from omicweave.io.references.expression_atlases import (
    read_developmental_expression,
    read_tissue_expression,
)
from omicweave.io.references.gene_sets import read_disease_genes, read_gene_sets

BRAINEAC = """geneSymbol,marker,rsid,exprID,aveALL,FCTX,HIPP
APOE,chr19:45411941,rs429358,t3835879,0.01,1e-6,0.04
TOMM40,chr19:45395619,rs2075650,t3835855,0.2,0.5,
"""
CATALOG_HEADER = "PUBMEDID\tDISEASE/TRAIT\tCHR_ID\tCHR_POS\tMAPPED_GENE\tSNPS\tPVALUE_MLOG\n"


@pytest.fixture
def reference_directory(real_data):
    return real_data / "reference"


@pytest.fixture
def brainspan_directory(write_file):
    write_file("span/rows_metadata.csv", "row_num,gene_symbol\n1,APOE\n2,APP\n")
    write_file(
        "span/columns_metadata.csv", "column_num,age\n1,2 yrs\n2,10 mos\n3,37 pcw\n4,2 yrs\n"
    )
    return write_file("span/expression_matrix.csv", "1,1,3,7,7\n2,0,0,1,0\n").parent


def test_gmt_parsing(write_file):
    text = "Näme one\tR-HSA-1\tA\tB\tA\t\r\nprocess (GO:0006103)\t\tC\r\n\r\nSET\thttp://x\tD\r\n"
    assert read_gene_sets(write_file("sets.gmt", "\ufeff" + text)).to_numpy().tolist() == [
        ["R-HSA-1", "Näme one", "A"],
        ["R-HSA-1", "Näme one", "B"],
        ["GO:0006103", "process", "C"],
        ["SET", "SET", "D"],
    ]
    with pytest.raises(UserError, match=r"sets\.gmt: no gene sets.*tabs"):
        read_gene_sets(write_file("sets.gmt", "name,description,A,B\n"))


def test_real_gene_sets(reference_directory):
    reactome = read_gene_sets(reference_directory / "reactome_pathways/ReactomePathways.gmt.gz")
    assert reactome["term_id"].nunique() == 2546
    assert set(reactome.query("term_id == 'R-HSA-73843'")["gene"]) == {"PRPS1", "PRPS1L1", "PRPS2"}
    go = read_gene_sets(reference_directory / "go_bp/GO_Biological_Process_2021.gmt.gz")
    assert go["term_id"].nunique() == 6036
    assert set(go.query("term_id == 'GO:0006103'")["term"]) == {"2-oxoglutarate metabolic process"}


def test_real_disease_genes(reference_directory):
    jensen = read_disease_genes(
        reference_directory / "gene_disease/human_disease_knowledge_filtered.tsv.gz"
    )
    assert jensen.iloc[0].tolist() == ["DOID:1928", "Williams-Beuren syndrome", "ABHD11-AS1"]
    assert "APOE" in set(jensen.loc[jensen["term"] == "Alzheimer's disease", "gene"])
    hpo = read_disease_genes(reference_directory / "gene_disease/genes_to_disease.txt.gz")
    assert hpo.iloc[0].tolist() == ["OMIM:212050", "OMIM:212050", "CARD9"]
    assert "-" not in set(hpo["gene"])


def test_disgenet_rows_are_deduplicated(write_file):
    header = "geneId\tgeneSymbol\tdiseaseId\tdiseaseName\tscore\tpmid\n"
    rows = "".join(f"348\tAPOE\tC1\tDementia\t0.7\t{pubmed_id}\n" for pubmed_id in (1, 2))
    rows += "1\tA\tC1\tDementia\t0.1\t3\n"
    sets = read_disease_genes(write_file("disgenet.tsv", header + rows), min_score=0.3)
    assert sets.to_numpy().tolist() == [["C1", "Dementia", "APOE"]]


def test_real_gtex_files(reference_directory):
    pairs = read_eqtls(sorted((reference_directory / "gtex_eqtl").glob("*signif*")))
    assert pairs["tissue"].value_counts().to_dict() == {
        "Kidney_Cortex": 30788,
        "Brain_Amygdala": 100,
    }
    assert pairs["significant"].all()
    assert pairs.iloc[0].to_dict() == {
        "tissue": "Brain_Amygdala", "variant": "", "chromosome": "1", "position": 845402,
        "effect_allele": "G", "other_allele": "A", "build": "GRCh38", "gene": "ENSG00000225972",
        "slope": 2.04385, "p_value": 2.89394e-06, "significant": True,
    }  # fmt: skip
    egenes = read_eqtls(reference_directory / "gtex_eqtl/Brain_Cortex.v8.egenes.txt.gz")
    assert (len(egenes), egenes["significant"].sum()) == (24849, 9082)
    assert egenes.query("gene == 'APOE'")["significant"].item()
    assert egenes["variant"].str.fullmatch(r"(rs\d+,?)*").all()


def test_eqtl_table_in_wide_format(write_file):
    path = write_file("braineac.csv", BRAINEAC)
    eqtls = read_eqtls(path, tissues=["FCTX", "HIPP"])
    assert eqtls[["tissue", "variant", "gene", "significant"]].to_numpy().tolist() == [
        ["FCTX", "rs429358", "APOE", True],
        ["FCTX", "rs2075650", "TOMM40", False],
        ["HIPP", "rs429358", "APOE", True],
    ]
    mapped = read_eqtls(path, columns={"p_value": "aveALL"}, max_p=0.2)
    assert mapped[["tissue", "significant"]].to_numpy().tolist() == [["braineac", True]] * 2


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (BRAINEAC, {}, r"no column for p_value.*columns: \{p_value"),
        (BRAINEAC, {"tissues": ["FCTZ"]}, "no column 'FCTZ'.*'FCTX'"),
        (BRAINEAC, {"columns": {"pval": "FCTX"}}, "no key 'pval'"),
        ("snp,gene,p\nrs1,A,7.3\n", {}, "p-values in .0, 1., got 7.3"),
        ("id,gene,p\nrs1,A,0.1\n", {}, "no variant ID column"),
    ],
)
def test_invalid_eqtl_table_is_rejected(write_file, text, options, message):
    with pytest.raises(UserError, match=message):
        read_eqtls(write_file("table.csv", text), **options)


def test_real_gwas_catalogs(reference_directory):
    old_release, sample, new_release = map(
        read_gwas_catalog, sorted((reference_directory / "gwas_catalog").glob("*.gz"))
    )
    assert new_release["log10_p"].max() > 400
    for table in (old_release, new_release):
        apoe = table.query("variant == 'rs429358'")
        assert set(apoe["position"]) == {44908684}
        assert apoe["trait"].str.contains("Alzheimer").any()
    assert len(sample) >= 499
    assert not pd.concat([old_release, sample, new_release])["gene"].str.contains("[ ,;]").any()


def test_multi_valued_catalog_fields_are_split(write_file):
    rows = "1\tT\t6\t5\tHLA-A - HLA-B\trs1\t9\n2\tU\t1;1\t7;8\tA, B\trs2; rs3\t6\n3\tV\t\t\t\t\t\n"
    table = read_gwas_catalog(write_file("catalog.tsv", CATALOG_HEADER + rows))
    assert table[["variant", "gene", "position", "significant"]].to_numpy().tolist() == [
        ["rs1", "HLA-A", 5, True],
        ["rs1", "HLA-B", 5, True],
        *[[snp, gene, 0, False] for snp in ("rs2", "rs3") for gene in "AB"],
    ]


def test_atlas_query_defaults_to_file_name(write_file):
    header = "atlas ID,PMID,Year,Domain,Trait,P-value,N\n"
    write_file("atlas/APOE.csv", header + '1,11,2019,Neurological,"Dementia, father",0,900\n')
    path = write_file("atlas/rs429358.csv", header + "2,12,2018,Metabolic,LDL,1e-4,800\n")
    table = read_gwas_atlas(path.parent)
    assert table[["gene", "domain", "trait", "significant"]].to_numpy().tolist() == [
        ["APOE", "Neurological", "Dementia, father", True],
        ["rs429358", "Metabolic", "LDL", False],
    ]
    assert table["log10_p"].tolist() == [pytest.approx(307.65, abs=0.01), 4]


def test_gct_keeps_max_expressed_duplicate(write_file):
    rows = "ENSG1.2_PAR_Y\tCD99\t0\t0\nENSG1.2\tCD99\t3\t7\nENSG2.1\tAPOE\t1\t0\n"
    path = write_file("tpm.gct", "#1.2\n3\t2\nName\tDescription\tBrain - Cortex\tLiver\n" + rows)
    expected = {"Brain - Cortex": {"APOE": 1, "CD99": 2}, "Liver": {"APOE": 0, "CD99": 3}}
    assert read_tissue_expression(path, log=True).to_dict() == expected
    for value in ("-1.5", "inf"):
        with pytest.raises(UserError, match="linear-scale"):
            read_tissue_expression(write_file("bad.csv", f"gene,Liver,Lung\nAPOE,{value},2\n"))


def test_log_expression_is_not_transformed_twice(write_file):
    linear_path = write_file("tpm.csv", "gene,Liver,Lung,Total\nAPOE,4095,1023,5118\nAPP,0,3,3\n")
    log_path = write_file("log.csv", "gene,Liver,Lung,Total\nAPOE,12,10,22\nAPP,0,2,2\n")
    with pytest.raises(UserError, match=r"log.csv: the maximum value is 12.*`log: false`"):
        read_tissue_expression(log_path)
    expected = {"Liver": {"APOE": 12, "APP": 0}, "Lung": {"APOE": 10, "APP": 2}}
    assert read_tissue_expression(log_path, log=False).to_dict() == expected
    assert read_tissue_expression(linear_path).to_dict() == expected


def test_brainspan_means_in_chronological_order(brainspan_directory):
    archive = shutil.make_archive(brainspan_directory, "zip", brainspan_directory)
    for source in (brainspan_directory, archive):
        table = read_developmental_expression(source)
        assert table.columns.tolist() == ["37 pcw", "10 mos", "2 yrs"]
        np.testing.assert_allclose(table.loc[["APOE", "APP"]], [[3, 2, 2], [1, 0, 0]])


def test_brainspan_shape_mismatch_is_rejected(brainspan_directory, write_file):
    write_file("span/rows_metadata.csv", "row_num,gene_symbol\n1,APOE\n")
    with pytest.raises(UserError, match=r"expected 1 genes by 4 samples.*got 2 by 4"):
        read_developmental_expression(brainspan_directory)


POSITION_TEMPLATES = [
    (read_gwas_catalog, CATALOG_HEADER + "1\tT\t19\t{}\tAPOE\trs1\t9.5\n2\tU\t1\t7\tA\trs2\t8.5\n"),
    (read_eqtls, "snp\tchromosome\tposition\tgene\tp\nrs1\t19\t{}\tAPOE\t0.1\nrs2\t1\t7\tA\t0.2\n"),
]


@pytest.mark.parametrize(("read", "text"), POSITION_TEMPLATES)
def test_position_parsing_is_exact(write_file, read, text):
    for cell in ("45,000,000", "45.000.000", "45\u00a0000\u00a0000", "45000000.0", "4.5e+07"):
        assert read(write_file("a.tsv", text.format(cell)))["position"].tolist() == [45_000_000, 7]
    assert read(write_file("a.tsv", text.format("NA")))["position"].tolist() == [0, 7]
    for cell in ("4.49E+07", "44.9", "45 Mb", "-5"):
        with pytest.raises(UserError, match="expected a base-pair position"):
            read(write_file("a.tsv", text.format(cell)))


@pytest.mark.parametrize(
    ("read", "text", "summary_row"),
    [
        (read_gwas_catalog, POSITION_TEMPLATES[0][1].format(5), "Total\t\t20\t12\t\t\t18\n"),
        (read_eqtls, "gene,snp,p\nA,rs1,0.7\nB,rs2,0.6\n", "TOTAL,,1.3\n"),
        (read_gwas_atlas, "Trait,P-value\nTotal protein,0.1\nLDL,0.2\n", "Mean,0.15\n"),
        (read_disease_genes, "gene,disease,score\nA,Gout,1\nB,Gout,1\n", "Total,2,2\n"),
        (read_tissue_expression, "gene,Liver,Lung\nA,1,2\nB,3,40\n", "Grand total,4,42\n"),
    ],
)
def test_summary_row_is_dropped_with_warning(write_file, read, text, summary_row, caplog):
    expected = read(write_file("table.txt", text))
    pd.testing.assert_frame_equal(read(write_file("table.txt", text + summary_row)), expected)
    assert "dropped the summary row" in caplog.text


def test_summary_column_is_dropped(write_file):
    table = read_tissue_expression(write_file("tpm.csv", "gene,Liver,Lung,Total\nA,1,30,31\n"))
    assert table.columns.tolist() == ["Liver", "Lung"]

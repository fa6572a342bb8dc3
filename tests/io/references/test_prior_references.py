import pytest

from omicweave.core.errors import UserError
from omicweave.datasets import Interactions
from omicweave.io.references.genome_annotations import (
    read_binding_sites,
    read_gene_locations,
    read_loops,
)
from omicweave.io.references.interactions import read_interactions


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.tsv",
            "Gene1\tGene2\tAnnotation\tDirection\tScore\nA\tB\tx; y\t-|\t1\nB\tC\tz\t-\t.6\n",
        ),
        ("a.csv", "weight,Gene_B,Gene_A\r\n1,B,A\r\n\r\n2,C,B\r\n"),
        ("a.csv", "\ufeffOur network\n\nfrom;to\nA;B\nB;C\n"),
        ("a.txt", "A B\nB C\n"),
        ("a.tsv", "A\tB\t0.9\nB\tC\t0.8\n"),
        ("a.sif", "A\tpp\tB\nB\tpp\tC\n"),
    ],
)
def test_edge_lists(write_file, name, text):
    assert read_interactions(write_file(name, text)).to_numpy().tolist() == [["A", "B"], ["B", "C"]]


def test_edge_list_options(write_file):
    path = write_file("a.csv", "id,x,y,s,Annotation\n1,A,B,0.9,predicted\n2,B,C,0.2,complex\n")
    columns = {"gene1": "x", "gene2": "y", "score": "s"}
    assert list(read_interactions(path, columns=columns, min_score=0.5)["gene1"]) == ["A"]
    assert list(read_interactions(path, columns=columns, predicted=False)["gene1"]) == ["B"]
    with pytest.raises(UserError, match="no edges remain with min_score=700"):
        read_interactions(path, columns=columns, min_score=700)
    with pytest.raises(Exception, match="no key 'min_scor'; the keys are"):
        Interactions(path, min_scor=1).load()


def test_real_networks(real_data):
    reactome = real_data / "reference/reactome_fi/FIsInGene_2021_with_annotations.txt.gz"
    assert len(read_interactions(reactome, predicted=False)) == 257_629 - 40_443
    links = real_data / "reference/string/9606.protein.links.v12.0.slice.txt.gz"
    info = real_data / "reference/string/9606.protein.info.v12.0.txt.gz"
    assert len(read_interactions(links, info, min_score=0.4)) == 71_098
    high_confidence = read_interactions(links, info)
    assert len(high_confidence) < 30_000
    assert ["TP53", "MDM2"] in high_confidence.to_numpy().tolist()
    with pytest.raises(UserError, match=r"set `genes` to the protein\.info file"):
        read_interactions(links)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.loc", "11\t1\t100\t200\t+\tA\n12\tX\t300\t400\t-\tB\n"),
        ("a.bed", "chr1\t99\t200\tA\t0\t+\nchrX\t299\t400\tB\t0\t-\n"),
        ("a.csv", "Symbol,Strand,chr,End,Start\nA,1,chr1,200,100\nB,-1,23,400,300\n"),
    ],
)
def test_gene_locations(write_file, name, text):
    genes = read_gene_locations(write_file(name, text), "hg19")
    assert genes[["gene", "chromosome", "start", "end", "strand", "build"]].to_numpy().tolist() == [
        ["A", "1", 100, 200, "+", "GRCh37"],
        ["B", "X", 300, 400, "-", "GRCh37"],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("11\t1\t100\t200\n12\t1\t300\t400\n", "4 columns"),
        ("11\t1\t100\t200\t+\tA\n12\t1\t300\t400\t?\tB\n", "gene 'B': expected strand"),
        ("11\t1\t100\t200\t+\tA\n12\t1\t500\t400\t-\tB\n", "row 2: .* got 500 to 400"),
        ("11\t1\t100\t200\t+\tA\n12\t1\t\t400\t-\tB\n", "row 2: .* got NA to 400"),
        ("11\t1\t100\t200\t+\tA\n12\t1\t300\t4.49E+07\t-\tB\n", "unrounded"),
        ("symbol\tchr\tstart\tend\nA\t1\t1\t2\n", "no column for strand"),
    ],
)
def test_invalid_gene_locations_are_rejected(write_file, text, message):
    with pytest.raises(UserError, match=message):
        read_gene_locations(write_file("file.txt", text))


def test_genome_build_is_inferred(real_data):
    directory = real_data / "reference/gene_coordinates"
    for name, count, build, apoe_start in (
        ("NCBI37.3.gene.loc.gz", 19_161, "GRCh37", 45_409_039),
        ("NCBI38.gene.loc.gz", 19_863, "GRCh38", 44_905_749),
        ("mouse_ensembl109_genes.tsv.gz", 22_135, "", 19_430_034),
    ):
        genes = read_gene_locations(directory / name)
        assert (len(genes), set(genes["build"])) == (count, {build})
        assert genes.loc[genes["gene"].str.upper() == "APOE", "start"].tolist() == [apoe_start]
    with pytest.raises(UserError, match="positions match GRCh38"):
        read_gene_locations(directory / "NCBI38.gene.loc.gz", "GRCh37")


@pytest.mark.parametrize(
    "text",
    [
        "chr1\t99\t100\tA\tG\trs1;rs2\t2\tA::B,C\t5,-3\nchrX\t199\t200\tC\tT\trs3\t1\tD\t7\n",
        "rs1;rs2\tchr1\t100\t2\tA\t.\t5\t5\tB\t1\t2\t1\r\nrs3\tchrX\t200\t1\tD\t1\t.\t-1\r\n",
        "id chr pos ref alt\nrs1 1 100 A G\nrs2 1 100 A G\n\nrs3 X 200 C T\n",
    ],
)
def test_binding_site_formats(write_file, text):
    sites = read_binding_sites(write_file("file.txt", text)).sort_values("variant")
    assert sites.to_numpy().tolist() == [
        ["rs1", "1", 100, "GRCh37"],
        ["rs2", "1", 100, "GRCh37"],
        ["rs3", "X", 200, "GRCh37"],
    ]


def test_binding_sites_with_missing_fields(write_file):
    annovar = read_binding_sites(
        write_file("file.txt", "chr1\t100\t100\tA\tG\tMATCH=1;TF=A;ScoreDiff=5\n")
    )
    assert annovar.to_numpy().tolist() == [["", "1", 100, "GRCh37"]]
    rsid_sites = read_binding_sites(write_file("file.txt", "rs1\nrs2\n"))
    assert rsid_sites["variant"].tolist() == ["rs1", "rs2"]
    with pytest.raises(UserError, match="line 3: expected"):
        read_binding_sites(write_file("file.txt", "rs1\nrs2\nAPOE\n"))
    with pytest.raises(UserError, match="line 1: expected"):
        read_binding_sites(write_file("file.txt", "Gene1\tGene2\nA\tB\n"))


@pytest.mark.parametrize("header", ["", "#chr1\tx1\tx2\tchr2\ty1\ty2\tscore\n"])
def test_loops_are_one_based(write_file, header):
    rows = "chr5\t0\t10\tchr5\t90\t100\t0.6\nchr6\t20\t30\tchr6\t50\t60\t0.7\n"
    assert read_loops(write_file("file.txt", header + rows)).to_numpy().tolist() == [
        ["5", 1, 10, "5", 91, 100, ""],
        ["6", 21, 30, "6", 51, 60, ""],
    ]


def test_float_formatted_chromosome_is_normalized(write_file):
    rows = "10.0\t0\t10\t23.0\t90\t100\nGL000192.1\t20\t30\t6.0\t50\t60\n"
    chromosomes = read_loops(write_file("file.txt", rows))[["chromosome1", "chromosome2"]]
    assert chromosomes.to_numpy().tolist() == [["10", "X"], ["GL000192.1", "6"]]


def test_real_loops(real_data):
    name = "Schmitt_2016.Cortex_DLPFC.hg38.peakachu-merged.loops.gz"
    assert len(read_loops(real_data / "reference/chromatin_loops" / name)) == 7815


def test_ucsc_coordinates_are_normalized(write_file):
    path = write_file("genes.tsv", "name2\tchrom\ttxStart\ttxEnd\tstrand\nApoe\tchr7\t99\t200\t-\n")
    genes = read_gene_locations(path, build="mm10")
    assert genes.loc[0, ["start", "end", "build"]].tolist() == [100, 200, "GRCm38"]


@pytest.mark.parametrize(
    ("read", "rows", "summary_row"),
    [
        (read_loops, "chr5,0,10,chr5,90,100\nchr6,20,30,chr6,50,60\n", "Total,20,40,,140,160\n"),
        (read_binding_sites, "chr1,99,100,rs1\nchr2,199,200,rs2\n", "Total,298,300,\n"),
        (read_binding_sites, "rs1,chr1,100\nrs2,chr2,200\n", '"Grand total:",,300\n'),
        (read_gene_locations, "11,1,100,200,+,A\n12,2,300,400,-,B\n", "Sum,3,400,600,,\n"),
        (
            read_gene_locations,
            "symbol,chr,start,end,strand\nA,1,100,200,1\nB,2,300,400,1\n",
            "Mean,1.5,200,300,1\n",
        ),
        (read_interactions, "gene1,gene2,score\n1,2,0.5\n2,3,0.7\n", "TOTAL,5,1.2\n"),
    ],
)
def test_summary_row_is_dropped_with_warning(write_file, caplog, read, rows, summary_row):
    result = read(write_file("file.txt", rows + summary_row))
    assert "dropped the summary row" in caplog.text
    assert len(result) == 2 and result.equals(read(write_file("file.txt", rows)))

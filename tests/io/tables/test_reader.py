import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omicweave.core.errors import UserError
from omicweave.io.tables import reader
from omicweave.io.tables.number_parsing import parse_numbers
from omicweave.io.tables.reader import read_table

CSV_TEXT = "id,age,bmi\n007,61,1234.5\nZoë,70,-0.25\nS3,NA,30.125\n"
SEMICOLON_TEXT = CSV_TEXT.replace(",", ";").replace(".", ",")
DIALECTS = {
    "canonical": CSV_TEXT,
    "BOM with CRLF": "\ufeff" + CSV_TEXT.replace("\n", "\r\n"),
    "CR line endings": CSV_TEXT.replace("\n", "\r").rstrip(),
    "tabs": CSV_TEXT.replace(",", "\t"),
    "padded with spaces": " " + CSV_TEXT.replace(",", "   ").replace("\n", "\n "),
    "decimal commas": SEMICOLON_TEXT,
    "period thousands separator": "sep=;\n" + SEMICOLON_TEXT.replace("1234,5", "1.234,5"),
    "comma thousands separator": CSV_TEXT.replace("1234.5", '"1,234.5"'),
    "R header": '"age" "bmi"\n"007" 61 1234.5\n"Zoë" 70 -0.25\n"S3" NA 30.125\n',
    "R header with decimal commas": SEMICOLON_TEXT.removeprefix("id;"),
    "title": "Table 1: the cohort, at baseline\n\n" + CSV_TEXT,
    "padded title": "Table 1,,\nExported,2024-01-31,\n,,\n" + CSV_TEXT,
    "comments": "#version 2.4\n#a,b,c\n" + CSV_TEXT,
    "empty rows": CSV_TEXT.replace("\nS3", "\n\n  \n,,\nS3") + ",,\n\n",
    "trailing separator": CSV_TEXT.replace("\n", ",\n"),
    "trailing separator below the header": CSV_TEXT.replace("\n", ",\n").replace("bmi,", "bmi"),
    "spaces in cells": CSV_TEXT.replace(",", " , "),
    "Unicode punctuation": CSV_TEXT.replace("-", "\u2212")
    .replace("NA", "\u2013")
    .replace("61", "61+"),
}


def get_numeric_columns(table, *columns):
    return [table.get_numeric_column(table.get_column_index(column)) for column in columns]


def assert_expected_table(path, **options):
    table = read_table(path, **options)
    assert list(table.get_text_column(0)) == ["007", "Zoë", "S3"]
    expected = [[61, 70, np.nan], [1234.5, -0.25, 30.125]]
    np.testing.assert_array_equal(get_numeric_columns(table, "AGE", "bmi"), expected)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_text_dialects(tmp_path, dialect):
    (tmp_path / "t.csv").write_bytes(DIALECTS[dialect].encode())
    assert_expected_table(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "name", ["t.csv.gz", "t.CSV.bz2", "t.csv.xz", "t.zip", "t.xlsx", "t.parquet"]
)
def test_file_formats(tmp_path, name):
    frame = pd.DataFrame(
        {"age": [61, 70, None], "bmi": [1234.5, -0.25, 30.125]}, ["007", "Zoë", "S3"]
    )
    write = {"xlsx": frame.to_excel, "parquet": frame.to_parquet}.get(name[2:], frame.to_csv)
    write(tmp_path / name)
    assert_expected_table(tmp_path / name)


def test_multi_table_workbook_requires_sheet(tmp_path):
    frame = pd.DataFrame({"id": ["007", "Zoë", "S3"], "age": [61, 70, "NA"]})
    frame["bmi"] = ["1234,5", -0.25, "30,125"]
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        frame[:1].to_excel(workbook, sheet_name="pilot")
        frame.to_excel(workbook, sheet_name="main", index=False, startrow=2, startcol=1)
    assert_expected_table(tmp_path / "t.xlsx", sheet="main")
    assert_expected_table(tmp_path / "t.xlsx", sheet=2)
    with pytest.raises(UserError, match="set `sheet` to one of its sheets: 'pilot', 'main'"):
        read_table(tmp_path / "t.xlsx")


def test_r_header_with_text_rows(tmp_path):
    (tmp_path / "t.txt").write_text("sex grade\nS1 M G1\nS2 F NA\nS3 F G2\nS4 M G3\n")
    grades = read_table(tmp_path / "t.txt").get_text_column_by_name("grade")
    assert list(grades) == ["G1", "", "G2", "G3"]


def test_encodings(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text(CSV_TEXT, "utf-16")
    assert_expected_table(path)
    path.write_text(CSV_TEXT, "cp1252")
    assert_expected_table(path, encoding="cp1252")
    with pytest.raises(UserError, match=r"line 3: not UTF-8"):
        read_table(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "the file is empty"),
        ("t.csv", b"id,age,bmi\n", "no rows"),
        ("t.csv", CSV_TEXT[:-8].encode(), "line 4: expected 3 cells, got 2"),
        ("t.csv", CSV_TEXT.replace("-0.25", "low").encode(), "row 'Zoë', column 'bmi': 'low'"),
        ("t.csv", CSV_TEXT.replace("id,age,bmi", "age,bmi,").encode(), "shifted left by one cell"),
        ("t.csv", CSV_TEXT.replace("age", "bmi").encode(), "several columns are named 'bmi'"),
        ("t.tsv", b"id\tbmi\nS1\t1,234\nS2\t12,345\n", "'1,234' is not a number.*`decimal`"),
        ("t.csv.gz", gzip.compress(CSV_TEXT.encode(), mtime=0)[:-12], "truncated"),
        ("t.xlsx", CSV_TEXT.encode(), "cannot be read"),
        ("t.parquet", CSV_TEXT.encode(), "cannot be read"),
    ],
)
def test_malformed_table_is_rejected(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"^{name}.*{message}"):
        get_numeric_columns(read_table(tmp_path / name), "bmi")


def test_max_columns_is_enforced(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text(CSV_TEXT, "utf-8")
    monkeypatch.setattr(reader, "MAX_COLUMNS", 2)
    with pytest.raises(UserError, match="at most 2 columns, got 3"):
        read_table(tmp_path / "t.csv")


def test_censored_values_parse_as_limits():
    cells = pa.chunked_array([["90+", ">1700", "< 8", "\u226565", "n.d.", "1-2", None]])
    values, is_text = parse_numbers(cells, ".")
    np.testing.assert_array_equal(values, [90, 1700, 8, 65, np.nan, np.nan, np.nan])
    assert list(np.flatnonzero(is_text)) == [5]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.lists(st.floats(allow_infinity=False), min_size=3, max_size=3), max_size=8),
    st.sampled_from([(",", "."), ("\t", "."), (";", ","), ("\t", ","), (" ", ".")]),
    st.booleans(),
)
def test_pandas_round_trip(tmp_path_factory, rows, delimiters, omit_index_label):
    frame = pd.DataFrame([[0.5, 0.25, -0.75], *rows], columns=list("abc")).rename("S{}".format)
    path = tmp_path_factory.getbasetemp() / "round_trip.txt"
    label = False if omit_index_label else "id"
    frame.to_csv(path, sep=delimiters[0], decimal=delimiters[1], na_rep="NA", index_label=label)
    np.testing.assert_array_equal(get_numeric_columns(read_table(path), *"abc"), frame.T)

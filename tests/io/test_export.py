import pandas as pd

from omicweave.io.export import format_csv


def test_format_csv_escapes_only_formulas():
    table = pd.DataFrame(
        {
            "=name": ["=1+1", "@SUM(A1)", "-2+3", "\t+A1", "-1.5e3", "HLA-A"],
            "kind": pd.Categorical(["=x", None, "a", "a", "a", "a"]),
            "score": -1.0,
        }
    )
    assert format_csv(table).splitlines() == [
        "'=name,kind,score",
        "'=1+1,'=x,-1.0",
        "'@SUM(A1),,-1.0",
        "'-2+3,a,-1.0",
        "'\t+A1,a,-1.0",
        "-1.5e3,a,-1.0",
        "HLA-A,a,-1.0",
    ]

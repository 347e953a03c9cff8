"""A table file as people save it gives the clean file's numbers, or a message."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file

from jaxsparse._families.reading import read_rows
from jaxsparse._inputs.cells import texts
from jaxsparse.cli.readers.layout import parse_number
from jaxsparse.cli.readers.spreadsheets import Dialect
from jaxsparse.cli.readers.tables import features_and_outcome, read_table

TABLE = pd.DataFrame(
    {
        "blood pressure": [1200.5, 98.25, -3.0, 0.125] * 3,
        "größe": [7, 3, 3, 12] * 3,
        "site": ["Cork", "Bern; West", "Aarhus, C"] * 4,
        "Has Disease": ["yes", "no"] * 6,
    }
)
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")


def read(path, target="has_disease", drop=(), categorical=(), **dialect):
    table = read_table(path, Dialect(as_written=categorical, **dialect))
    data, _ = read_rows(*features_and_outcome(table, target, drop, categorical))
    return data.schema.feature_names, data.X.tolist(), data.y.tolist()


def write(folder, content, name="t.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


EXPECTED = (
    ("blood pressure", "größe", "site=Aarhus, C", "site=Bern; West", "site=Cork"),
    np.c_[TABLE.iloc[:, :2], np.eye(3)[[2, 1, 0] * 4]].tolist(),
    [1, 0] * 6,
)


@given(
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|.", ",,", " ."]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "Trial\n\n", "# From: the clinic, 2024\n", "Trial{0}{0}{0}\n"]),
    blank=st.sampled_from(["", "\n", "  \n", "{0}{0}{0}\n"]),
    quoting=st.sampled_from([0, 1]),
)
def test_the_ordinary_ways_to_save_text(
    tmp_path_factory, marks, line_end, encoding, title, blank, quoting
):
    sep, decimal = marks
    assume(not (sep == " " and title.startswith("#")))  # its words would pass for names
    lines = TABLE.to_csv(index=False, sep=sep, decimal=decimal, quoting=quoting).splitlines(True)
    text = "".join(
        [title.format(sep), *lines[:4], blank.format(sep), *lines[4:], blank.format(sep)]
    )
    content = text.replace("\n", line_end).encode(encoding)
    assert read(write(tmp_path_factory.mktemp("text"), content)) == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("1200.5", '"1,200.5"').replace("-3.0", "\N{MINUS SIGN}3"),
        CLEAN.replace("Cork", " Cork ", 1).replace("größe", "gro\u0308ße "),
        "sep=,\n" + CLEAN.rstrip(),
    ],
)
def test_other_spellings(tmp_path, content):
    assert read(write(tmp_path, content)) == EXPECTED


@pytest.mark.parametrize("index_label", [None, False])
def test_row_names_of_pandas_and_r_are_left_out(tmp_path, index_label):
    with pytest.warns(UserWarning, match="no name and looks like a row identifier"):
        assert read(write(tmp_path, TABLE.to_csv(index_label=index_label))) == EXPECTED


def test_workbooks_and_parquet(tmp_path):
    TABLE.to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet") == EXPECTED
    path = tmp_path / "t.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["Notes", "More notes"]).to_excel(book, sheet_name="Read me", index=False)
        pd.DataFrame(["Trial"]).to_excel(book, sheet_name="Data", index=False, header=False)
        as_text = TABLE.astype({"größe": str})
        as_text.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    assert read(path) == EXPECTED
    with pd.ExcelWriter(path, mode="a") as book:
        TABLE.replace(12, "twelve").to_excel(book, sheet_name="Old", index=False)
    with pytest.raises(ValueError, match=r"'Data', 'Old' all hold tables.*--sheet"):
        read(path)
    assert read(path, sheet="data") == EXPECTED
    with pytest.raises(ValueError, match="'größe' should hold numbers, but has 'twelve' in row 5"):
        read(path, sheet="Old")


def test_a_title_in_merged_cells_is_no_header(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        TABLE.to_excel(book, sheet_name="Data", index=False, startrow=1)
        book.sheets["Data"]["A1"] = "Trial"
        book.sheets["Data"].merge_cells("A1:D1")
    assert read(path) == EXPECTED


@pytest.mark.parametrize("zero_based", [True, False])
def test_svmlight_names_features_by_their_index(tmp_path, zero_based):
    _, X, y = EXPECTED
    dump_svmlight_file(X, 2 * np.array(y) - 1, str(tmp_path / "t"), zero_based=zero_based)
    names = tuple(f"f{j + 1 - zero_based}" for j in range(5))
    assert read(tmp_path / "t", None) == (names, X, y)


def test_a_file_without_a_header(tmp_path):
    names, X, y = read(write(tmp_path, CLEAN.split("\n", 1)[1]), "V4")
    assert (names[:2], X, y) == (("V1", "V2"), *EXPECTED[1:])


@pytest.mark.parametrize(
    ("content", "message", "flags"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8 text.*--encoding", {"encoding": "cp1252"}),
        ("a,b,c,d\n" + CLEAN, "no such column.*--header-row", {"header_row": 2}),
        (CLEAN.replace("0.125", '"0,125"'), "both.*--decimal", None),
        (CLEAN.replace(",12,", ",about 12,", 1), "'größe'.*'about 12' in row 5", None),
        (CLEAN.replace(",12,", ",n/a,", 2), "2 missing values.*row 5, column 'größe'", None),
        (CLEAN.replace(",12,", ",", 1), "row 5 has 3 cells", None),
        (CLEAN.replace(",12,", ",1,2,", 1), "row 5 has 5 cells", None),
        (CLEAN + "Total,75,,\nSource: lab,,,\n", "row 14 starts with 'Total'", None),
        (CLEAN.replace("größe", "HAS DISEASE"), "could mean any of", None),
        (CLEAN.split("\n")[0], "no rows", None),
        ("\n", "empty", None),
    ],
)
def test_a_doubtful_file_names_the_cause_and_the_flag(tmp_path, content, message, flags):
    with pytest.raises(ValueError, match=message):
        read(write(tmp_path, content))
    if flags:
        assert read(tmp_path / "t.csv", **flags) == EXPECTED


@pytest.mark.parametrize(("cell", "point", "comma"), [("1,250", 1250, 1.25), ("1.250", 1.25, 1250)])
def test_a_mark_that_could_be_either_is_never_guessed(tmp_path, cell, point, comma):
    path = write(tmp_path, f"a;y\n{cell};0\n7;1\n")
    with pytest.raises(ValueError, match="--decimal"):
        read(path, "y")
    assert [read_table(path, Dialect(decimal=mark)).frame.a[2] for mark in ".,"] == [point, comma]


@given(value=st.integers(-(10**9), 10**9), marks=st.sampled_from([",.", ".,", " ,", "\xa0,", "'."]))
def test_grouped_numbers(value, marks):
    text = f"{value / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert parse_number(text, marks[1]) == value / 100


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.npz"])
def test_text_under_another_formats_suffix(tmp_path, name):
    with pytest.raises(ValueError, match=name):
        read(write(tmp_path, CLEAN, name))


def test_numbers_can_be_declared_categories(tmp_path):
    path = write(tmp_path, CLEAN.replace(",12,", ",012,"))
    names, _, _ = read(path, drop=["site,blood pressure"], categorical=["Größe"])
    assert names == ("größe=012", "größe=3", "größe=7")


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        ("a\n1.0\nNA\n\n2.0\n", {}, [1, np.nan, 2]),
        ("a\n1,5\n2,5\n", {}, [1.5, 2.5]),
        ("5,,1\n6,7,0\n7,7,1\n", {}, [5, 6, 7]),
        ('a,b\n0.5,"1,2"\n1.5,x\n2,y\n', {}, [0.5, 1.5, 2]),
        ("a,b\nNA,1\nEU,2\n", {"as_written": ["a"]}, ["NA", "EU"]),
        ("a,b\n1,low\n,average\n", {}, [1, np.nan]),
    ],
)
def test_no_row_or_value_is_lost(tmp_path, content, flags, expected):
    column = read_table(write(tmp_path, content), Dialect(**flags)).frame.iloc[:, 0]
    np.testing.assert_equal(column.tolist(), expected)


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("n;note\n1,125;2.1\n2,125;a\n3,125;b\n", {}),
        ("n;code\n1,125;2.1\n2,125;1.1\n", {}),
        ("n;other\n1.304;0,5\n0.126;1\n2.118;2\n", {"decimal": ","}),
    ],
)
def test_no_column_is_multiplied_by_a_thousand(tmp_path, content, flags):
    with pytest.raises(ValueError, match="decimal"):
        read_table(write(tmp_path, content), Dialect(**flags))


def test_codes_that_are_written_differently_stay_apart(tmp_path):
    path = write(tmp_path, CLEAN.replace(",12,", ",12.0,", 1))
    assert read(path, categorical=["größe"])[0][1:4] == ("größe=12", "größe=12.0", "größe=3")


def test_rows_longer_than_a_cell_may_be(tmp_path):
    wide = pd.DataFrame(np.full((2, 2500), 0.5), columns=[f"{j:060}g" for j in range(2500)])
    assert read_table(write(tmp_path, wide.to_csv(index=False)), Dialect()).frame.shape == (2, 2500)


@pytest.mark.parametrize(("sep", "mark"), [(",", "."), (";", ","), (" ", ".")])
def test_every_digit_is_read(tmp_path, sep, mark):
    text = f"a{sep}b\n000000000000000011.5{sep}1\n0.000000000000123456789{sep}2\n".replace(
        ".", mark
    )
    assert read_table(write(tmp_path, text), Dialect()).frame.a.tolist() == [11.5, 1.23456789e-13]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sep", [" ", ",", "\t"])
@pytest.mark.parametrize(
    "rows",
    [
        ["p1 yes 1.5 3", "p2 no 2.5 4", "p10 yes 0.5 3"],
        ["p1 yes 1.5 3", "p2 no 2.5 4", "p3 no 0.5 3"][::-1],
        ["Ann yes 1.5 3", "Bo no 2.5 4", "Cy yes 0.5 3"],
        ["p1 2024-01-31 1.5 3", "p2 2024-02-01 2.5 4", "p3 2024-02-02 0.5 3"],
        ["p1 yes a b", "p2 no a c", "p3 yes d b"],
    ],
)
def test_a_first_row_with_an_identifier_is_data(tmp_path, rows, sep):
    frame = read_table(write(tmp_path, "\n".join(rows).replace(" ", sep)), Dialect()).frame
    assert list(frame) == ["V1", "V2", "V3", "V4"]
    assert list(frame.V1) == [row.split()[0] for row in rows]


@pytest.mark.parametrize(
    ("first", "doubtful"),
    [("Ann,1.5,3", True), ("Ann,<0.1,3.5,7", True), ("name,2019,2020", False), ("id,a,5", False)],
)
def test_a_header_that_could_be_data_is_never_guessed(tmp_path, first, doubtful):
    path = write(tmp_path, first + "".join(f"\n{n}" + ",2.5" * first.count(",") for n in "BC"))
    for dialect in (Dialect(header_row=1), Dialect(target=first.split(",")[0].upper())):
        assert list(read_table(path, dialect).frame) == first.split(",")
    if doubtful:
        with pytest.raises(ValueError, match=r"row 1 could be the names or data.*--header-row 0"):
            read_table(path, Dialect(target="V2"))
    else:
        assert list(read_table(path, Dialect()).frame) == first.split(",")


@pytest.mark.parametrize(
    "content",
    [
        '18.5  8  307\t"ab cd"\n15.0  4  98\t"e"\n16.5  6  121\t"f g h"\n',
        'a b c\td\n18.5  8  307\t"ab cd"\n15.0  4  98\t"e"\n16.5  6  121\t"f g h"\n',
        '18.5\t8 307 "ab cd"\n 15.0 4\t\t98\te \n16.5\t6\t121\t"f g h"\n',
        '18.5 8 307 "ab cd"\n15.0 4\t98 e\n16.5 6 121 "f g h"\n',
    ],
)
def test_spaces_and_tabs_together(tmp_path, content):
    assert read_table(write(tmp_path, content), Dialect()).frame.to_numpy().tolist() == [
        [18.5, 8, 307, "ab cd"],
        [15, 4, 98, "e"],
        [16.5, 6, 121, "f g h"],
    ]


def test_spaces_within_the_cells_of_a_tsv_separate_nothing(tmp_path):
    content = "home town\tnet pay\nNew York\t1 200\nSan Jose\t2 300\n"
    frame = read_table(write(tmp_path, content), Dialect()).frame
    assert frame.to_dict("list") == {"home town": ["New York", "San Jose"], "net pay": [1200, 2300]}


@pytest.mark.parametrize("name", ["t.arff", "t.dat"])
def test_arff_is_refused_by_name(tmp_path, name):
    content = "% Notes\n@RELATION r\n@attribute a real\n@attribute y {0,1}\n@data\n1.5,0\n2,1\n"
    with pytest.raises(ValueError, match=r"ARFF.*save it as CSV"):
        read(write(tmp_path, content, name))


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(tmp_path, state):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        TABLE.to_excel(book, sheet_name="Data", index=False)
        TABLE[:2].to_excel(book, sheet_name="Lookup", index=False)
        book.sheets["Lookup"].sheet_state = state
    assert read(path) == EXPECTED
    assert len(read_table(path, Dialect(sheet="lookup")).frame) == 2


@pytest.mark.filterwarnings("error")
def test_an_infinity_gets_only_its_error(tmp_path):
    with pytest.raises(ValueError, match="has inf at row 5, column 'größe'"):
        read(write(tmp_path, CLEAN.replace(",12,", ",inf,")))


@pytest.mark.parametrize("form", ["csv", "r", "european", "xlsx", "parquet"])
def test_a_table_with_its_features_in_rows(tmp_path, form):
    genes, path = TABLE.T.add_prefix("S"), tmp_path / f"t.{form}"
    {
        "csv": lambda: genes.to_csv(path, index_label="gene"),
        "r": lambda: genes.to_csv(path, sep="\t", index_label=False),
        "european": lambda: genes.to_csv(path, sep=";", decimal=","),
        "xlsx": lambda: genes.to_excel(path, engine="openpyxl", startrow=1, startcol=1),
        "parquet": lambda: genes.astype(str).to_parquet(path),
    }[form]()
    assert read(path, transpose=True) == EXPECTED
    if form != "parquet":
        with pytest.raises(ValueError, match=r"A row starts with 'has_disease'.*--transpose"):
            read(path)


def test_a_transposed_table_loses_its_notes_but_never_a_sample(tmp_path):
    path = write(tmp_path, "#1.2\n2\t2\nName\tAbout\ta\tb\nTP53\tx y\t1.5\t2\nMYC\tz\t3\tNA\n")
    with pytest.warns(UserWarning, match="no samples, so are left out: 'About'"):
        frame = read_table(path, Dialect(transpose=True)).frame
    np.testing.assert_equal(
        frame.to_dict("list"), {"Name": ["a", "b"], "TP53": [1.5, 2], "MYC": [3, np.nan]}
    )
    with pytest.raises(ValueError, match="last row starts with 'Total'"):
        read_table(write(tmp_path, "id,a\nMYC,2\nTotal,2\n"), Dialect(transpose=True))
    with pytest.raises(ValueError, match="no name and no numbers"):
        read_table(write(tmp_path, "id,a\n,mg\nMYC,2\n"), Dialect(transpose=True))
    with pytest.raises(ValueError, match="start with its feature's name"):
        read_table(write(tmp_path, "a,b\n1.5,2\n2.5,3\n"), Dialect(transpose=True))


VISITS = pd.DataFrame(
    {
        "time": [5, 130, 22, 7, 41, 9],
        "school": ["12-15 years", "< 12 years", "none"] * 2,
        "tumour": ["Adenoma, NOS", "Sarcoma, NOS"] * 3,
        "dose": [0.5, 12.25, 3.0, 0.5, 7.75, 1.5],
        "smoker": ["yes", None, None, "no", None, "no"],
    }
)


def assert_reads_as(expected, folder, text, **dialect):
    frame = read_table(write(folder, text), Dialect(**dialect)).frame
    assert list(frame) == list(expected)
    assert frame.apply(texts).to_numpy().tolist() == expected.apply(texts).to_numpy().tolist()
    return frame


@pytest.mark.parametrize("title", ["", "Trial, 2024; a|b\nCork, Bern; c|d\n\n"])
@pytest.mark.parametrize("columns", [slice(None), slice(2, None, 2)])
@pytest.mark.parametrize(("sep", "within"), ["\t,", "\t;", "\t|", ";,", "|,", "|;", ",;", ",|"])
def test_gaps_in_the_last_column_do_not_hide_the_separator(tmp_path, sep, within, columns, title):
    table = VISITS.replace(",", within, regex=True).iloc[:, columns]
    title = title.replace(sep, "")
    assert_reads_as(table, tmp_path, title + table.to_csv(sep=sep, index=False))


def test_commas_within_words_do_not_hide_the_spaces(tmp_path):
    table = VISITS[["time", "tumour", "dose"]].replace(" ", "", regex=True)
    assert_reads_as(table, tmp_path, table.to_csv(sep=" ", index=False, decimal=","))


def test_a_tsv_without_its_last_tabs_is_not_cut_at_commas(tmp_path):
    text = VISITS.to_csv(sep="\t", index=False).replace("\t\n", "\n")
    with pytest.raises(ValueError, match="row 3 has 4 cells, but the table has 5"):
        read_table(write(tmp_path, text), Dialect())


@pytest.mark.parametrize("sep", ["\t", ",", ";", " "])
@pytest.mark.parametrize("columns", [slice(4), slice(1, 3)])
@pytest.mark.parametrize(
    "comments",
    [
        ["#Name", "#About", "#STRING", "#1"],
        ["#Name"],
        ["!Name", ""],
        ["Trial", "# Name", "# Unit"],
        ["##info=<a,b,c,d,e,f,g;h>"] * 600,
    ],
)
def test_comments_of_full_width_are_no_header(tmp_path, comments, columns, sep):
    table = VISITS.iloc[:, columns]
    width = table.shape[1]
    lines = [
        sep.join([line, *[line.lstrip("#! ")] * (width - 1) * (line[:1] in "#!")])
        for line in comments
    ]
    text = "\n".join([*lines, table.to_csv(sep=sep, index=False)])
    assert assert_reads_as(table, tmp_path, text).index[0] == len(comments) + 2


@pytest.mark.parametrize("sep", ["\t", ",", " "])
@pytest.mark.parametrize("above", ["", "##format=4.2\n##source=a,b,c,d,e\n"])
@pytest.mark.parametrize(("mark", "name"), [("#", "#id"), ("# ", "id"), ("%", "%id")])
@pytest.mark.parametrize(
    "rows", ["X 5 a|1 7 b|2 7 a", "Ann 1 3|Bo 2 4", "Ann red y|Bo red n|Cy red n", "#1 5 a|2 7 b"]
)
def test_a_header_may_start_as_a_comment_does(tmp_path, rows, mark, name, above, sep):
    table = pd.DataFrame([row.split() for row in rows.split("|")], columns=[name, "b", "c"])
    text = f"{above}{mark}" + f"id b c|{rows}|".replace(" ", sep).replace("|", "\n")
    assert_reads_as(table, tmp_path, text)


def test_several_comments_that_could_be_the_header_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"rows 1 to 3 could hold the names.*--header-row"):
        read_table(write(tmp_path, "#a,b\n#kg,m\n1,2\n3,4\n"), Dialect())


def lined_up(table, side, gap, header=True):
    cells = table.astype(object).fillna("").astype(str)
    rows = [list(table)] * header + cells.to_numpy().tolist()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (gap.join(f"{c:{side}{w}}" for c, w in zip(row, widths, strict=True)) for row in rows)
    return "".join(f"{line.rstrip()}\n" for line in lines)


@pytest.mark.parametrize("title", ["", "Visits to the clinic in the year 2024\n\n", "# a b\n"])
@pytest.mark.parametrize(("side", "gap"), [(">", "  "), ("<", "  "), (">", " "), ("<", " ")])
@pytest.mark.parametrize(
    "table",
    [
        VISITS,
        VISITS[:1],
        VISITS[["time", "tumour", "dose"]],
        VISITS[["school", "dose"]].rename(columns={"school": "ed", "dose": "daily dose"}),
        VISITS[["time", "smoker", "dose"]],
    ],
)
def test_columns_that_are_lined_up_may_hold_spaces(tmp_path, table, side, gap, title):
    frame = assert_reads_as(table, tmp_path, title + lined_up(table, side, gap))
    assert frame.attrs["layout"].separator == " "
    assert frame.index[0] == title.count("\n") + 2


def test_other_ways_to_line_up_columns(tmp_path):
    table = VISITS[["time", "school", "dose"]]
    numbered = table.set_axis(["V1", "V2", "V3"], axis=1)
    assert_reads_as(numbered, tmp_path, lined_up(table, "<", "  ", header=False))
    assert_reads_as(table.reset_index(names="V1"), tmp_path, table.to_string())
    assert_reads_as(table, tmp_path, table.to_csv(index=False).replace(",", "  "))
    towns = pd.DataFrame({"home town": ["New York", "Los Angeles"] * 2, "n": [1, 2, 3, 4]})
    assert_reads_as(towns, tmp_path, lined_up(towns, "<", "  "))
    doses = table[["time", "dose"]].rename(columns={"dose": "daily dose"})
    assert_reads_as(doses.reset_index(names="V1"), tmp_path, doses.to_string())
    mixed = " n town     y\n12 New York no\n 5 San Jose yes\n 5 San Jose no\n"
    assert list(read_table(write(tmp_path, mixed), Dialect()).frame.y) == ["no", "yes", "no"]
    late = pd.concat([table.assign(school="none")] * 100 + [table])
    assert_reads_as(late, tmp_path, lined_up(late, ">", "  "))


@pytest.mark.parametrize("towns", [["Cork", "New York", "Bern"], ["New York", "San Jose"] * 2])
def test_spaces_that_line_nothing_up_are_named_as_the_cause(tmp_path, towns):
    text = "n town y\n" + "".join(f"{10 ** (i % 2)} {town} 1\n" for i, town in enumerate(towns))
    with pytest.raises(ValueError, match="which cell holds a space"):
        read_table(write(tmp_path, text), Dialect())


@pytest.mark.parametrize("drop", [["Size", "s2", "MYC"], ["size,S2,MYC"]])
def test_drop_takes_the_columns_of_a_transposed_table_too(tmp_path, drop):
    path = write(tmp_path, "id,Size,S1,S2,S3\nTP53,900,1,2,3\nMYC,700,4,5,6\n")
    frame = read_table(path, Dialect(transpose=True, drop=drop)).frame
    assert (list(frame.id), list(frame.TP53), frame.attrs["drop"]) == (
        ["S1", "S3"],
        [1, 3],
        ["MYC"],
    )
    with pytest.raises(ValueError, match="both a row and a column"):
        read_table(write(tmp_path, "id,a,b\na,1,2\n"), Dialect(transpose=True, drop=["a"]))


def test_the_annotations_of_feature_counts_are_no_samples(tmp_path):
    text = "# Program\nGeneid,Chr,Start,End,Strand,Length,a,b\ng,1,5,9,+,4,1,2\nh,2,3,9,-,6,3,4\n"
    with pytest.warns(UserWarning, match="'Chr', 'Start', 'End', 'Strand', 'Length'"):
        assert list(read_table(write(tmp_path, text), Dialect(transpose=True)).frame.g) == [1, 2]


def test_a_sample_that_is_mostly_text_is_not_left_out(tmp_path):
    text = "id,a,b\n" + "".join(f"g{j},1,{'n.d.' if j else 2.5}\n" for j in range(12))
    with pytest.raises(ValueError, match=r"'b' is mostly text.*--drop"):
        read_table(write(tmp_path, text), Dialect(transpose=True))

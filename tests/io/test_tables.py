import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabtta.io.options import ReadOptions
from tabtta.io.tables import ColumnSpec, Converter, list_tables, open_table, source

CLEAN = "name,income,age\nJosé,1234.5,30\nAnna,-0.25,41\nJosé,,52\n"
EXPECTED = pd.DataFrame(
    {"name": ["José", "Anna", "José"], "income": [1234.5, -0.25, np.nan], "age": [30, 41, 52]}
)
DAYS = "2024-01-01,x\n2024-01-02,x\n2024-01-03,x\n"


def read(path, specs=None, **flags):
    options = ReadOptions(**flags)
    table = open_table(path, options)
    chunk, converter = table.read(table.names), Converter(table, options)
    specs = specs or {name: ColumnSpec(converter.infer(chunk, name)) for name in table.names}
    return converter.frame(chunk, specs)


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8", name="table.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def workbook(path, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands spaces": CLEAN.replace("1234", "1\xa0234"),
    "dollars": CLEAN.replace("1234.5", '"$1,234.50"').replace("-0.25", "($0.25)"),
    "euros": "name;income;age\nJosé;1.234,50\xa0€;30\nAnna;-0,25 €;41\nJosé;;52\n",
    "currency codes": CLEAN.replace("1234.5", "CHF 1'234.50").replace("-0.25", "CHF -0.25"),
    "percent": CLEAN.replace(".5", ".50%").replace(".25", ".25 %"),
    "byte-order mark": "\ufeff" + CLEAN,
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "title": "Loans of 2024\n\n" + CLEAN,
    "title over semicolons": "\nLoans\n\n" + CLEAN.replace(",", ";"),
    "padded title": "Loans,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("Anna", "\n  \n,,\nAnna") + "\n\n",
    "stray spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "separate accent": CLEAN.replace("é", "e\u0301", 1),
    "accountant's minus": CLEAN.replace("-0.25", "(0.25)"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    **{word: CLEAN.replace(",,", f",{word},") for word in ("NA", "NULL", "?", "#DIV/0!", ".")},
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_reads_like_the_clean_one(saved, text):
    pd.testing.assert_frame_equal(read(saved(text)), EXPECTED)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(saved, encoding):
    path = saved(CLEAN, encoding)
    with pytest.raises(ValueError, match="--encoding"):
        read(path)
    pd.testing.assert_frame_equal(read(path, encoding=encoding), EXPECTED)


def test_a_wrong_byte_far_into_the_file_also_names_the_flag(saved):
    with pytest.raises(ValueError, match="--encoding"):
        read(saved("a,b\n" + "some text,1\n" * 250_000 + "é,2\n", "cp1252"))


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)]
)
def test_an_ambiguous_number_needs_the_decimal_mark(saved, cell, point, comma):
    path = saved(f"a;b\n5;x\n{cell};y\n")
    with pytest.raises(ValueError, match=r"row 3, column 'a'.*--decimal"):
        read(path)
    assert read(path, decimal=".")["a"][1] == point
    assert read(path, decimal=",")["a"][1] == comma


@pytest.mark.parametrize("delimiter", [";", "\t", "|"])
@pytest.mark.parametrize("unit", ["", ", EUR"])
def test_a_decimal_comma_in_every_cell_does_not_part_the_fields(saved, delimiter, unit):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)).round(2), columns=[*"abc"])
    table = table.add_suffix(unit)
    path = saved(table.to_csv(sep=delimiter, decimal=",", index=False))
    pd.testing.assert_frame_equal(read(path), table)


def test_a_comma_after_a_dollar_sign_parts_thousands(saved):
    frame = read(saved('a,b\n"$51,134",x\n"-$1,000",x\n $ -  ,x\n$(7),x\n'))
    assert frame["a"].tolist() == [51134, -1000, 0, -7]


def test_percent_can_be_read_as_a_fraction_to_the_last_bit(saved):
    path = saved("a,b\n8.90%,x\n0.25,x\n-1e1%,x\n0%,x\n")
    assert read(path, fraction=("a",))["a"].tolist() == [0.089, 0.25, -0.1, 0]
    assert read(path, percent=("a",))["a"].tolist() == [8.9, 0.25, -10, 0]


def test_words_with_a_number_or_a_symbol_among_them_stay_text(saved):
    cells = ["few", "1", "2", "$", "$$", "0-10%", "EUR"]
    assert read(saved("a,b\n" + "".join(f"{cell},1\n" for cell in cells)))["a"].tolist() == cells


def test_a_number_that_means_missing_does_so_in_every_format(saved, tmp_path):
    pq.write_table(pa.table({"a": [1, -999], "b": [-999.0, 0.5]}), tmp_path / "t.parquet")
    book = workbook(tmp_path / "t.xlsx", rows=[["a", "b"], [1, -999], [-999, 0.5]])
    for path in (saved("a,b\n1,-999.0\n-999,0.5\n"), tmp_path / "t.parquet", book):
        np.testing.assert_array_equal(read(path, missing=("-999",)), [[1, np.nan], [np.nan, 0.5]])


def test_another_column_can_settle_the_decimal_mark(saved):
    assert read(saved("a;b\n1.234;0,5\n"))["a"][0] == 1234


def test_three_decimals_are_no_thousands_among_numbers_of_their_size(saved):
    assert read(saved("a;b;c\n1,459;0,5;x\0\n2;1;y\n"))["a"].tolist() == [1.459, 2]


def test_the_decimal_mark_cannot_change_between_chunks(saved):
    options, specs = ReadOptions(), {"a": ColumnSpec("float")}
    first, later = (
        open_table(saved(f"a;b\n{x};1\n", name=f"{x}.csv"), options) for x in ("0,5", "0.5")
    )
    converter = Converter(first, options)
    converter.frame(first.read(["a"]), specs)
    with pytest.raises(ValueError, match="does not fit the decimal mark"):
        converter.frame(later.read(["a"]), specs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("41", "about 41"), r"row 3, column 'age': 'about 41'.*--missing"),
        ("a,b\n$5,x\n€6.50,y\n", r"row 3, column 'a': '€6.50' is not in \$"),
        ("a,b\n0.05,x\n6%,y\n", "row 3, column 'a'.*--percent a.*--fraction a"),
        ("a;b\n533;0,5\n2,264;0,5\n", "row 3, column 'a': '2,264' seems to have thousands"),
        ("a;b\n533;0.5\n2.264;0.5\n", "row 3, column 'a': '2.264' seems to have thousands"),
        ("a;b\n$2,264;0,5\n", "seems to have thousands.*--decimal ,"),
        ("a;b\n1,459 €;x\n", "--decimal"),
        ("a,b\n" + "M,x\n" * 50 + "1.5,x\n2,x\n7,x\n", "row 2, column 'a': 'M'.*--missing"),
        ("a,b\n" + "never,x\n" * 9 + DAYS, "row 2, column 'a': 'never'.*--missing"),
        ("X1,X2,X3\n" + CLEAN, "row 2 looks like a second header.*--skip 1"),
        ("Loans\n" + CLEAN.replace("age", "age\n,EUR,years"), "row 3 looks like a second header"),
        ("X1,X2\njob,home\n" + "clerk,rent\nbaker,own\n" * 15, "second header.*--skip 1"),
        (CLEAN + CLEAN, "row 5, column 'income': 'income' repeats the column's name"),
        ("T\n\na,b\n1,x\n\n \n2,x\nlots,y\n", "row 8, column 'a'"),
        (CLEAN + "Eve,3\n", "row 5: 2 fields where the header has 3"),
        (CLEAN.replace("30", '"30'), "row 2: a quote opens and is never closed"),
        (CLEAN + "Total,1234.25,123\n", "row 5: 'Total' marks a row of totals"),
        (CLEAN.partition("\n")[2], "found the number 1234.5.*--skip"),
        (CLEAN.replace("income", ""), "column 2 has values but no name"),
        (CLEAN.replace("income", "age"), "more than one column named 'age'"),
        ("a,b\n01/02/2024,1\n", "--date-format"),
        ("a,b\n", "no rows"),
        ("", "is empty"),
        (",".join(f"c{i}" for i in range(10_001)) + "\n", "the limit is 10,000"),
        ("a,b\n1," + "x" * 3_000_000, "limit of 1 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_doubtful_file_gets_a_message_that_names_the_cause(saved, text, message):
    with pytest.raises(ValueError, match=message):
        read(saved(text))


def test_flags_settle_dates_titles_and_missing_values(saved):
    path = saved("Source:,bank\nday,n\n01/02/2024,unknown\n03/02/2024,4\n")
    frame = read(path, skip=1, date_format="%d/%m/%Y", missing=("Unknown",))
    assert frame["day"][0] == pd.Timestamp("2024-02-01")
    np.testing.assert_array_equal(frame["n"], [np.nan, 4])


def test_text_becomes_the_level_that_the_model_knows(saved):
    path = saved("code,n\nNA,1\n1,1\nprivate,1\nnew,1\nNULL,1\nPrivate\0\0,1\n")
    levels = ("NA", "01", " Private")
    codes = read(path, {"code": ColumnSpec("category", levels)})["code"]
    assert codes.cat.categories.tolist() == [*levels, "new"]
    assert codes.cat.codes.tolist() == [0, 1, 2, 3, -1, 2]


def test_an_integer_column_is_never_truncated(saved):
    assert read(saved("a,b\n1.5,x\n"), {"a": ColumnSpec("integer")})["a"][0] == 1.5


def test_numbers_are_read_to_the_last_bit(saved):
    values = np.random.default_rng(0).lognormal(0, 9, 500)
    text = "a;b\n" + "".join(f"{value!r};x\n" for value in values.tolist())
    np.testing.assert_array_equal(read(saved(text.replace(".", ",")))["a"], values)


def test_a_workbook_with_notes_and_a_title_reads_like_the_clean_file(tmp_path):
    rows = [["Loans"], [], [None, "name", "income", "age"], [None, "José", 1234.5, 30], []]
    rows += [[None, "Anna ", -0.25, "41"], [None, "José", "n/a", 52]]
    path = workbook(tmp_path / "t.xlsx", notes=[["Read me"]], loans=rows)
    pd.testing.assert_frame_equal(read(path), EXPECTED)


def test_a_workbook_with_two_tables_needs_the_sheet(tmp_path):
    day = datetime.date(2024, 1, 31)
    path = workbook(tmp_path / "t.xlsx", old=[["a", "b"], [1, 2]], new=[["a", "b"], [1.234, day]])
    with pytest.raises(ValueError, match=r"'old', 'new'.*--sheet"):
        read(path)
    assert read(path, sheet="new").iloc[0].tolist() == [1.234, pd.Timestamp(day)]


def test_a_workbooks_percent_cells_do_not_reach_a_model_of_percent_as_fractions(tmp_path):
    path = workbook(tmp_path / "t.xlsx", rows=[["rate", "n"], [0.089, 1], [0.12, 2]])
    book = pytest.importorskip("openpyxl").load_workbook(path)
    book["rows"]["A2"].number_format = book["rows"]["A3"].number_format = "0.00%"
    book.save(path)
    of_fractions, of_percent = ({"rate": ColumnSpec("float", typical=x)} for x in (0.1, 10))
    assert read(path, of_fractions)["rate"].tolist() == [0.089, 0.12]
    with pytest.raises(ValueError, match=r"row 2, column 'rate': '0.089' may be shown"):
        read(path, of_percent)
    assert read(path, of_percent, fraction=("rate",))["rate"][0] == 0.089


def test_parquet_keeps_its_own_types(tmp_path):
    columns = {"code": ["01", "NA"], "amount": [Decimal("0.10"), None], "flag": [True, False]}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    expected = pd.DataFrame(columns | {"amount": [0.1, np.nan]})
    pd.testing.assert_frame_equal(read(tmp_path / "t.parquet"), expected)


def test_a_parquet_folder_is_read_in_the_order_it_was_written(tmp_path):
    (tmp_path / "region=north").mkdir()
    (tmp_path / "_SUCCESS").touch()
    for i in range(12):
        pq.write_table(pa.table({"a": [i]}), tmp_path / "region=north" / f"part.{i}.parquet")
    assert read(tmp_path).to_dict("list") == {"a": list(range(12)), "region": ["north"] * 12}


def test_partition_folders_keep_zeros_gaps_and_escapes(tmp_path):
    table = pa.table({"a": [1, 2, 3], "the code": ["01", None, "x/y"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["the code"])
    assert open_table(tmp_path, ReadOptions()).read(["a", "the code"]).table.sort_by("a") == table


def test_a_folder_stands_for_the_tables_in_it(saved, tmp_path):
    paths = [saved(CLEAN, name=name) for name in ("a.csv", "b.TSV", "notes.md", "~$a.xlsx")]
    assert list_tables([tmp_path]) == paths[:2]


def test_a_table_too_large_for_memory_is_refused(saved, monkeypatch):
    monkeypatch.setattr(source, "MAX_CELLS_IN_MEMORY", 8)
    with pytest.raises(ValueError, match="at most 2 rows"):
        read(saved(CLEAN))

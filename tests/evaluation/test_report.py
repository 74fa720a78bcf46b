import base64
import csv
import json
import re
import subprocess
import sys
from dataclasses import replace
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pytest

from tabtta.evaluation import Report, spreadsheet_safe
from tabtta.evaluation.report.results import (
    METHODS,
    Estimate,
    FoldChoice,
    Score,
    Segment,
    TableResult,
)
from tabtta.summary import ColumnChange, Curve, Gain, Summary

HOSTILE = "=$\\x$<script>[b]\x1b[2J"


def summary(names=("age", "job")):
    changed = tuple(
        ColumnChange(name, "categorical" if k % 2 else "numeric", 0.1 + k / 5000, f"± 1 {name}")
        for k, name in enumerate(names)
    )
    curves = (Curve("alpha", (0, 0.1, 0.4), (0, 0.01, -0.01), 0.1),)
    gain = Gain("auc", 0.01, -0.01, 0.03, 0.004)
    words = ("It may help.", "baked", "a forest", "90 rows", "rank")
    return Summary(*words, 5.0, 1.1, changed, (), (), gain, 0.02, curves)


def report(name="loans", gain=0.01, half=0.005, metric="auc", column="age"):
    def score(method):
        step = gain if method == "tta" else -0.002
        found = Estimate(0.8 + step, step, step - half, step + half)
        return Score(method, metric, *[Estimate(0.8) if method == "plain" else found] * 2)

    table = TableResult(
        name=name,
        kind="cross-validation",
        description="100 rows",
        metric=metric,
        overall=Segment(None, 100, tuple(map(score, METHODS)), 0.02),
        settings={"model": column},
        versions={"tabtta": "1"},
        folds=(FoldChoice.of(summary([column])),),
    )
    return Report((table,))


def many():
    return Report.concat([report("a", -0.01), report("b" * 90, 0.04), report("c", 0, 0)])


@pytest.mark.parametrize(
    ("gain", "half", "words"),
    [
        (0.01, 0.005, "raises AUC by 0.0100 (95% interval +0.0050 to +0.0150)"),
        (-0.01, 0.005, "lowers AUC by 0.0100"),
        (0.01, 0.02, "no clear difference"),
        (0, 0, "leaves AUC as it is"),
    ],
)
def test_the_verdict_claims_only_what_the_interval_shows(gain, half, words):
    assert words in report(gain=gain, half=half).verdict


@pytest.mark.parametrize(("gain", "verb"), [(0.01, "improves"), (-0.01, "worsens")])
def test_a_gain_in_a_loss_is_not_called_a_rise(gain, verb):
    assert f"{verb} Huber loss by 0.0100" in report(gain=gain, metric="Huber loss").verdict


def test_many_tables_get_wins_losses_and_a_mean_gain():
    assert "on 1 of 3 tables and worsens it on 1, for a mean gain of +0.0100" in many().verdict
    assert re.search(r"tuned TTA +AUC +1 of 3 +1 +\+0.0100", str(many()))


def test_gains_in_different_metrics_are_not_averaged_together():
    mixed = Report.concat([report(), report("houses", 0.03, metric="r2")])
    totals = mixed.to_dict()["totals"]["folds"]
    means = {t["metric"]: t["mean_gain"] for t in totals if t["method"] == "tta"}
    assert means == {"auc": 0.01, "r2": 0.03}
    assert len(mixed.plot().axes) == 2


@pytest.mark.parametrize("found", [report(), many()])
def test_text_fits_100_columns_without_breaking_an_interval(found):
    assert max(map(len, str(found).splitlines())) <= 100
    assert "-0.0020 [-0.0070, +0.0030]" in str(found)


def test_a_crowded_table_splits_no_word():
    assert "recalibrated" in str(report()).split("Gain in")[0]


def test_the_chart_is_sorted_by_gain():
    axes = many().plot().axes[0]
    assert [label.get_text()[0] for label in axes.get_yticklabels()] == ["b", "c", "a"]
    widths = [bars[0].get_width() for bars in axes.containers if bars.get_label() == "tuned TTA"]
    assert widths == [0.04, 0, -0.01]


def test_json_is_strict_whatever_the_summary_holds():
    odd = replace(summary(), spread=np.float32(1.5), shrinkage=float("nan"))
    table = replace(report().tables[0], summary=odd)
    stored = json.loads(json.dumps(Report((table,)).to_dict(), allow_nan=False))
    assert stored["tables"][0]["summary"]["shrinkage"] is None
    assert stored["tables"][0]["summary"]["spread"] == 1.5


def test_names_stay_text_in_every_form(tmp_path):
    found = Report.concat([report(HOSTILE, column=HOSTILE), report()])
    shown = HOSTILE.replace("\x1b", "\\x1b")
    assert shown in str(found)
    assert "\x1b" not in str(found)

    paths = found.save(tmp_path / "new")
    assert paths[0].read_bytes().startswith(b"\x89PNG")
    with paths[1].open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (rows[1]["table"], rows[1]["gain"]) == (f"'{shown}", "-0.002")
    assert json.loads(paths[2].read_text())["tables"][0]["name"] == HOSTILE
    page = paths[3].read_text(encoding="utf-8")
    assert "<script" not in page
    assert shown in unescape(page)
    chart = base64.b64decode(re.search(r'base64,([^"]+)"', page)[1])
    assert shown in "".join(ElementTree.fromstring(chart).itertext())


def test_the_page_needs_no_other_file_and_a_notebook_shows_the_same_page(tmp_path):
    page = report().to_html(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert unescape(re.search(r'srcdoc="([^"]*)"', report()._repr_html_())[1]) == page


@pytest.mark.parametrize(
    ("text", "safe"),
    [("=1", "'=1"), (" @a", "' @a"), ("-x", "'-x"), ("a;+1", "a;'+1"), ("a-b=c", "a-b=c")],
)
def test_formulas_are_disarmed_and_other_text_is_kept(text, safe):
    assert spreadsheet_safe(text) == safe


def test_2000_widths_give_a_chart_of_one_page():
    figure = summary([f"${k}^$" for k in range(2000)]).plot_widths()
    figure.draw_without_rendering()
    named, profile = figure.axes
    assert [label.get_text() for label in named.get_yticklabels()[:2]] == ["$1999^$", "$1998^$"]
    assert len(profile.patches[0].get_data().values) == 2000
    assert figure.get_figheight() < 11


def test_strength_plot_shows_the_curve_or_says_that_there_is_none():
    lines = summary().plot_strengths().axes[0].lines
    assert [0, 0.01, -0.01] in [list(line.get_ydata()) for line in lines]
    empty = replace(summary(), curves=(), gain=None).plot_strengths()
    assert empty.texts[0].get_text() == "No search was run."


def test_plotting_loads_late_and_leaves_pyplot_alone():
    script = (
        "import sys; from types import SimpleNamespace; from tabtta import Report, Summary\n"
        "assert not {'matplotlib', 'jinja2'} & set(sys.modules)\n"
        "Summary.plot_widths(SimpleNamespace(changed=()))\n"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

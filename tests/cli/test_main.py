import subprocess
import sys

import pytest

import tabtta


@pytest.mark.parametrize("line", ["--help", "predict --help"])
def test_help_imports_nothing_heavy(line):
    run = [sys.executable, "-X", "importtime", "-m", "tabtta", *line.split()]
    result = subprocess.run(run, capture_output=True, text=True, check=True)
    imported = {row.split("|")[-1].strip() for row in result.stderr.splitlines()}
    assert "Usage: tabtta" in result.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "sklearn", "clevercsv", "rich"}


@pytest.mark.parametrize("name", ["tune", "predict"])
def test_help_warns_that_joblib_files_run_code(command, name):
    assert "joblib or pickle file runs code" in " ".join(command(f"{name} --help").out.split())


def test_the_version_is_the_packages(command):
    assert command("--version").out == f"tabtta {tabtta.__version__}\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate loans.csv", "--target"),
        ("score loans.csv", "No such command"),
        ("evaluate loans.csv --target status --alpha -1", "--alpha"),
        ("evaluate loans.csv --target status --decimal x", "--decimal"),
        ("evaluate absent.csv --target status", "absent.csv does not exist"),
    ],
)
def test_a_wrong_command_line_fails_in_one_line(refusal, line, message):
    assert message in refusal(line)


def test_a_files_control_characters_do_not_reach_the_terminal(refusal, tmp_path):
    (tmp_path / "t.csv").write_text("a,\x1b[2Jb\n1,2\n")
    message = refusal("evaluate t.csv --target \x1b[31mzzzzzzzzzzzz")
    assert "\x1b" not in message
    assert "[2Jb" in message

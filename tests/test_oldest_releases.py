import re
import tomllib
from pathlib import Path

from tabtta._utils.compat import release

ROOT = Path(__file__).parent.parent


def test_the_oldest_set_is_the_stated_lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    stated = "\n".join(project["dependencies"] + extras["boosters"] + extras["dev"])
    bounds = dict(re.findall(r"^([\w-]+)>=([\d.]+)", stated, re.MULTILINE))
    pins = re.findall(r"^([\w-]+)==([\d.]+)", (ROOT / ".ci/oldest.txt").read_text(), re.MULTILINE)
    assert {"scikit-learn", "numpy", "pandas", "xgboost", "lightgbm"} <= dict(pins).keys()
    for name, version in pins:
        assert release(version) == release(bounds[name] + ".0"), name

"""What make installs, seen through stand-ins for Python, pip and the card's driver."""

import os
import shutil
import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PYTHON = """#!/bin/sh
case "$*" in
    -c*) exit {too_old} ;;
    "-m venv"*) rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python; touch .venv/bin/pip ;;
    *"pip show"*) exit 1 ;;
    *) echo "$*" >>pip.log; echo "$*" | grep -qE -e "$PIP_FINDS" ;;
esac
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the choice is made on Linux")


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def install(tmp_path):
    """Gives the finished script, and what it asked of pip."""
    for name in ("setup.cfg", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    program(tmp_path / "bin/new", PYTHON.format(too_old=0))
    program(tmp_path / "bin/old", PYTHON.format(too_old=1))

    def run(*extra, card=False, **variables):
        program(tmp_path / "bin/nvidia-smi", f"#!/bin/sh\nexit {int(not card)}")
        (tmp_path / "pip.log").write_text("")
        path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
        done = subprocess.run(
            ["sh", ROOT / ".ci/install", *extra],
            cwd=tmp_path,
            env={"PATH": path, "PYTHON": "new", "PIP_FINDS": ".", **variables},
            capture_output=True,
            text=True,
        )
        return done, (tmp_path / "pip.log").read_text().splitlines()

    return run


@pytest.mark.parametrize(
    ("machine", "tries", "says"),
    [
        ({}, 1, "CPU build"),
        ({"PIP_FINDS": "index-url|editable"}, 2, "CPU build"),
        ({"PIP_FINDS": "editable"}, 2, "3 GB"),
        ({"card": True}, 0, "3 GB"),
        ({"card": True, "TORCH": "cpu"}, 1, "CPU build"),
        ({"TORCH": "cuda"}, 0, "3 GB"),
    ],
)
def test_the_cpu_build_is_taken_where_there_is_no_card(install, machine, tries, says):
    done, asked = install("test", **machine)
    assert done.returncode == 0 and says in done.stdout
    assert ("3 GB" in done.stdout) == (says == "3 GB")
    assert [call.endswith("+cpu") for call in asked] == [True] * tries + [False]
    assert asked[-1].endswith("--editable .[test]")


def test_it_installs_again_only_after_a_failure_or_a_change(install, tmp_path):
    assert install(PIP_FINDS="nothing")[0].returncode == 1
    assert install()[1] and not install()[1]
    (tmp_path / "setup.cfg").write_text("changed")
    assert install()[1]


def test_too_old_a_python_is_refused_and_its_venv_does_not_stick(install, tmp_path):
    program(tmp_path / ".venv/bin/python", PYTHON.format(too_old=1))
    (tmp_path / ".venv/bin/pip").touch()
    done, asked = install(PYTHON="old")
    assert done.returncode == 1 and "PYTHON=" in done.stderr and not asked
    done, asked = install()
    assert done.returncode == 0 and "Replacing .venv" in done.stdout and asked


UV = """#!/bin/sh
for last; do :; done
case "$*" in
    venv*) mkdir -p "$last/bin"; cp "$(dirname "$0")/venv-python" "$last/bin/python"
        echo "$*" >"$last/made" ;;
    "pip install"*) cp "$7" "$5/constraints"; ! grep -q "python3.30" "$5/made" ;;
esac
"""
VENV_PYTHON = """#!/bin/sh
[ "$1" = --version ] && exit
ls >"$(dirname "$0")/../beside"
case $0 in */"$FAILS"/bin/*) exit 1 ;; esac
"""


@pytest.mark.parametrize("fails", ["none", "lowest", "newest"])
def test_versions_takes_the_declared_bounds_and_the_newest_python_that_installs(tmp_path, fails):
    program(tmp_path / "bin/uv", UV)
    program(tmp_path / "bin/venv-python", VENV_PYTHON)
    for minor in (28, 29, 30):
        program(tmp_path / f"bin/python3.{minor}", "#!/bin/sh")
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    environment = {"PATH": path, "KEEP": str(tmp_path), "FAILS": fails}
    done = subprocess.run(["sh", ROOT / ".ci/versions"], env=environment, capture_output=True)
    assert done.returncode == (fails != "none")
    assert "python3.29" in (tmp_path / "newest/made").read_text()
    assert (tmp_path / "newest/constraints").read_text() == ""
    beside = (tmp_path / "newest/beside").read_text().split()
    assert "tests" in beside and "clap_pyro" not in beside

    config = ConfigParser()
    config.read(ROOT / "setup.cfg")
    lists = [config["options"]["install_requires"], *config["options.extras_require"].values()]
    declared = map(Requirement, filter(None, "\n".join(lists).splitlines()))
    bounds = {
        f"{each.name}=={next(s.version for s in each.specifier if s.operator == '>=')}"
        for each in declared
    }
    assert set((tmp_path / "lowest/constraints").read_text().split()) == bounds

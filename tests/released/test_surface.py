"""Programs written against any release keep working."""

import json
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

from clap_pyro.training import preset_names

HERE = Path(__file__).parent
SURFACE = runpy.run_path(str(HERE / "surface.py"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(params=["format-1", "ec16013"])
def released(request):
    return json.loads((HERE / request.param / "surface.json").read_text())


def test_released_names_keep_their_arguments(released):
    for name, before in released["names"].items():
        owner, _, member = name.rpartition(".") if "." in name.partition(":")[2] else (name, "", "")
        value = pkgutil.resolve_name(owner)
        if member:
            assert hasattr(value, member), name
            value = getattr(value, member)
        now = SURFACE["parameters"](value)
        ordered = [p[0] for p in before if p[1] in POSITIONAL]
        assert [p[0] for p in now if p[1] in POSITIONAL][: len(ordered)] == ordered, name
        defaults = {p[0]: p[2] for p in now if not p[1].startswith("VAR")}
        for argument, kind, default in before:
            if not kind.startswith("VAR"):
                found = defaults.pop(argument)
                # An object's text holds its address or its fields, which may change.
                assert default in (None, found) or re.search(r"0x|\w\(", default), (name, argument)
        assert not before or None not in defaults.values(), f"{name} needs a new argument"


def test_released_flags_and_presets_remain(released):
    now = SURFACE["flags"]()
    for command, before in released["flags"].items():
        assert set(before) <= set(now[command]), command
    assert set(released["presets"]) <= set(preset_names())

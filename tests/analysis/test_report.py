import dataclasses
import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

from clap_pyro import Sequences, write_report
from clap_pyro.reports.report_concepts import most_unlike

MARKUP = "<img src=x onerror=alert(1)>"


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def page(tmp_path_factory, dot_model, dots):
    folder, data = tmp_path_factory.mktemp("report"), dots(12, seed=1)
    model = dataclasses.replace(dot_model, path=shutil.copytree(dot_model.path, folder / MARKUP))
    data = Sequences(data.images, data.inputs, None, data.factors, (MARKUP + "$x^{$", "light"))
    return write_report(model, folder / "page.html", data)


def test_the_page_is_self_contained_and_text_stays_text(page):
    parsed = Tags(page.read_text(encoding="utf-8"))
    links = [a[key] for _, a in parsed.tags for key in ("src", "href") if key in a]
    assert all(link.startswith("data:") for link in links)
    assert [tag for tag, _ in parsed.tags].count("img") == 7
    assert parsed.text.count(MARKUP) == 3
    assert parsed.text.index("Verdict") < parsed.text.index("Predictions")


def test_a_weak_match_is_not_called_tracking(dot_model, dots, tmp_path):
    data, stray = dots(12, seed=1), np.random.default_rng(0).random((12, 6))
    page = write_report(
        dot_model, tmp_path / "p.html", Sequences(data.images, data.inputs, None, stray)
    )
    text = page.read_text(encoding="utf-8")
    assert "no one concept" in text and "<b>" not in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_chromium_opens_the_page_without_a_console_message(page, tmp_path):
    flags = "headless disable-gpu no-first-run disable-background-networking disable-sync dump-dom"
    flags += " disable-component-update enable-logging=stderr"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
    done = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=120)
    assert "Traversals" in done.stdout and ":CONSOLE" not in done.stderr


@pytest.mark.parametrize("length", [1, 2])
def test_one_short_sequence_is_enough(dot_model, dots, tmp_path, length):
    page = write_report(dot_model, tmp_path / "page.html", dots(1, length=length))
    assert ("SSE-1" in page.read_text(encoding="utf-8")) == (length == 2)


def test_the_donor_differs_in_every_concept_that_can():
    gaps = np.array([[0.0, 0, 0], [0, 3, 0.1], [0, 1, 1]])  # All sequences share the first concept.
    assert most_unlike(gaps, gaps.std(0)) == 2

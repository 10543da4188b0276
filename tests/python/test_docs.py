"""Runs the code samples of the README and the manual, page by page."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
import textwrap

import pytest
from conftest import BUILD, ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Every other page must have a sample, so that a fence that is not recognized fails the test.
WITHOUT_SAMPLES = {"architecture.md", "performance.md", "search.md"}
# These build or test the whole project, so a test cannot run them.
SCRIPTS = re.compile(r"(build/bundle/)?(scripts/[\w-]+)")


def words(text):
    return " ".join(text.split())


def samples(page):
    """Each one's language and text. A `text` block is only a picture or an output."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [(language, text) for language, text in blocks if language != "text"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_run(page, tmp_path):
    assert samples(page) or page.name in WITHOUT_SAMPLES, f"{page.name} has no samples"
    for name, target in [
        ("examples", ROOT / "examples"),
        ("proto", ROOT / "proto"),
        ("bench", ROOT / "bench"),
        ("build", BUILD),
    ]:
        (tmp_path / name).symlink_to(target)
    program = ""
    for language, text in samples(page):
        if language == "sh" and SCRIPTS.match(text):
            for line in text.splitlines():
                assert os.access(ROOT / SCRIPTS.match(line)[2], os.X_OK), line
        elif language == "sh" and "grpcurl" in text and not shutil.which("grpcurl"):
            print("skipped a sample: grpcurl is not installed")
        elif language == "sh":
            run("bash", "-euo", "pipefail", "-c", text, cwd=tmp_path, timeout=300)
        elif language == "python":
            program += textwrap.dedent(text)
        elif language == "sql":
            run("ug-tune", "devices")
            sqlite3.connect(f"{os.environ['UG_TUNE_HOME']}/cache.db").executescript(text)
        elif language in ("c", "cpp", "cmake", "rust"):
            # test_install.py and test_rust.py build and run these files.
            folder = ROOT / ("client/rust/examples" if language == "rust" else "examples/cpp")
            sources = [words(path.read_text()) for path in folder.iterdir()]
            assert any(words(text) in source for source in sources), text
        elif text.startswith(("size ", "kernel ")):
            (tmp_path / "sample.ug").write_text(text)
            run("ug-tune", "check", "sample.ug", "--schedules=0", cwd=tmp_path)
        elif text.startswith("launch "):
            (tmp_path / "sample").write_text(text)
            matmul = ROOT / "bench/workloads/matmul.ug"
            run(
                "ug-tune",
                "show",
                matmul,
                "--as=c",
                "--target=avx2",
                "--schedule=sample",
                cwd=tmp_path,
            )
        else:
            pytest.fail(f"nothing runs this sample:\n{text}")
    if program:
        run(sys.executable, "-c", program, cwd=tmp_path, timeout=600)


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(ROOT.glob("bench/*.md"))], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_walkthrough_shows_every_pass_as_it_is():
    show = [ROOT / "examples/tile.ug", "--schedule", ROOT / "examples/tile.schedule"]
    show = ["ug-tune", "show", *show, "--target=sm_80", "--as=loops"]
    page = (ROOT / "docs/lowering.md").read_text()
    excerpts = re.findall(r"^## `(\w+)`$.*?^```text\n(.*?)^```", page, re.M | re.S)
    refusal = subprocess.run([*show, "--after=none"], capture_output=True, text=True, check=False)
    assert refusal.stderr.strip().endswith("they are " + ", ".join(name for name, _ in excerpts))
    shows = [show]
    for workload in ("matmul_bf16", "attention_bf16"):
        path = ROOT / f"bench/workloads/{workload}.ug"
        sizes = re.search("gpu: (.*)", path.read_text())[1].split()
        shows.append(["ug-tune", "show", path, *sizes, "--target=sm_90a", "--as=loops"])
    for name, excerpt in excerpts:
        pattern = "".join(f"(?>.*?{re.escape(part)})" for part in words(excerpt).split("..."))
        texts = (words(re.sub(r"_b?\d+", "", run(*show, f"--after={name}"))) for show in shows)
        assert any(re.match(pattern, text) for text in texts), name


@pytest.mark.parametrize("page", ["architecture.md", "testing.md"])
def test_the_files_that_contributors_are_sent_to_exist(page):
    paths = re.findall(r"`((?!build/)[a-z]+/[\w/.-]*)`", (ROOT / "docs" / page).read_text())
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []

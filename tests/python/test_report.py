"""The report, in a real browser."""

import html
import json
import re

import pytest
from conftest import ROOT, run

import ug_tune

HOSTILE = "cpu: </script><img src=x onerror=document.title='broken'><!--"
# Runs after the page's own script.
PROBE = """<script>
const names = () => [...document.querySelectorAll("#rows a")].map((a) => a.textContent);
const seen = { title: document.title, images: document.images.length, byName: names() };
document.querySelectorAll("#head button")[1].click();
document.querySelectorAll("#head button")[1].click();
seen.slowestFirst = names();
seen.devices = document.querySelector("#rows").textContent;
for (const id of ["name", "schedule", "source"]) seen[id] = byId(id).textContent;
for (const id of ["roofline", "progress", "fates"]) {
  seen[id] = Chart.getChart(id).data.datasets.map((set) => set.data);
}
byId("filter").value = "onerror";
byId("filter").oninput();
seen.filtered = names();
document.body.textContent = JSON.stringify(seen);
</script>"""


def test_the_page_sorts_plots_and_keeps_text_as_text(tmp_path):
    sizes = {"R": 64, "C": 256}
    info = ug_tune.tune(ROOT / "examples/softmax.ug", "cpu", 600, sizes, trials=4).info
    header, line = ug_tune.cache.export_text().splitlines()
    other = json.loads(line.replace("softmax", "zeta")) | {"device": HOSTILE, "time_us": 1e9}
    ug_tune.cache.import_text(f"{header}\n{json.dumps(other)}")
    page = tmp_path / "report.html"
    run("ug-tune", "report", "--out", page)
    page.write_text(page.read_text() + PROBE)

    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}", *offline]
    dom = run(*browser, "--dump-dom", page.as_uri(), timeout=120)
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.S)[1]))
    assert (seen["title"], seen["images"]) == ("ug-tune report", 0)
    assert HOSTILE in seen["devices"]
    assert seen["byName"] == seen["slowestFirst"][::-1] == ["softmax", "zeta"]
    assert seen["filtered"] == ["zeta"]
    assert (seen["name"], seen["schedule"]) == ("softmax", info.schedule)
    assert "ug_launch_0" in seen["source"]
    assert [len(points) for points in seen["roofline"]] == [1, 1, 3]
    # The table and the plot agree on the ceiling.
    (tuned,), _, (low, ridge, _) = seen["roofline"]
    ceiling = min(ridge["y"], tuned["x"] * low["y"] / low["x"])
    share = json.loads(line)["floor_us"] / info.time_us
    assert tuned["y"] / ceiling == pytest.approx(share, rel=0.01)
    best, trials = ([point["y"] for point in points] for points in seen["progress"])
    assert len(trials) == seen["fates"][0][0] == 4 and best[-1] == min(trials)

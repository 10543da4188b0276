"""Rehearses scripts/gpu-check on stand-ins for the GPU, NVIDIA's tools and `torch.cuda`."""

import contextlib
import csv
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, run

sys.path.insert(0, str(ROOT / "bench"))
from gpu_check.daemon import Daemon
from gpu_check.main import make_parser
from gpu_check.nvidia_tools import NvidiaTools
from gpu_check.plan import LEADING, MODELS, Plan
from gpu_check.pytorch_steps import PyTorch
from gpu_check.results import Record, Results, Status
from gpu_check.verdicts import judge
from workloads import NAMES, kernel_arguments

LIBRARIES = BUILD / "tests/stand_ins"
PROGRAMS = ROOT / "tests/stand_ins/programs"
pytestmark = pytest.mark.skipif(not LIBRARIES.exists(), reason="built without the CUDA toolkit")


@dataclass
class Report:
    folder: Path
    status: int | None = None
    printed: str = ""

    @property
    def text(self):
        return (self.folder / "report.md").read_text()

    def row(self, name):
        line = re.search(rf"^\| {name} \|(.*)\|$", self.text, re.M)
        return [cell.strip() for cell in line[1].split("|")]

    def statuses(self):
        return dict(re.findall(r"^\| (\w+/\w+) \| ([\w ]+) \|", self.text, re.M))

    def taken(self):
        """The steps of this very run, in order."""
        return re.findall(r"^(\w+/\w+): ", self.printed, re.M)

    def trials(self):
        with (self.folder / "trials.csv").open() as file:
            return [(row["name"], row["outcome"]) for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def programs(daemon):
    """A bin folder whose daemons start with ceilings, which the emulator is slow to measure."""
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(LIBRARIES))
        patch.setenv("PATH", str(PROGRAMS), prepend=os.pathsep)
        patch.setenv("UG_STAND_IN_PEER_CUPTI", str(LIBRARIES / "libpeer_cupti.so.0"))
        # A check that is killed leaves its scratch folder.
        patch.setenv("TMPDIR", name)
        for device in ("cuda", "cpu"):
            run(
                "ug-tune",
                "tune",
                *kernel_arguments("add", "small"),
                "--device",
                device,
                "--trials=1",
            )
        run("ug-tune", "cache", "rm", "--all")
        run("ug-tune", "stop")
        folder = Path(name) / "bin"
        folder.mkdir()
        for file in Path(os.environ["UG_TUNE_HOME"]).glob("cache.db*"):
            shutil.copy(file, folder)
        for program in ("ug-tune", "ug-tune-worker"):
            (folder / program).symlink_to(BUILD / "bin" / program)
        (folder / "ug-tuned").write_text(f"""#!/bin/sh
[ -e "$UG_TUNE_HOME/cache.db" ] || cp '{folder}'/cache.db* "$UG_TUNE_HOME"
exec '{BUILD}/bin/ug-tuned' --trial-timeout=300 "$@"
""")
        (folder / "ug-tuned").chmod(0o755)
        yield folder


@pytest.fixture
def command(programs, tmp_path):
    usual = "--small --trials=1 --schedules=0 --minutes=60 --python=python-with-a-gpu"
    script = [sys.executable, ROOT / "scripts/gpu-check", f"--bin={programs}"]
    return lambda flags, out="out": [
        *script,
        f"--out={tmp_path / out}",
        *f"{usual} {flags}".split(),
    ]


@pytest.fixture
def check(command, tmp_path):
    def finish(flags, out="out", **variables):
        done = subprocess.run(
            command(flags, out), env=os.environ | variables, capture_output=True, text=True
        )
        assert "Traceback" not in done.stderr, done.stderr
        return Report(tmp_path / out, done.returncode, done.stdout + done.stderr)

    return finish


def test_a_whole_run_gives_verdicts_and_a_profile_and_says_that_it_is_a_rehearsal(check):
    report = check("--workloads=swiglu_bf16,matmul_bf16 --schedules=1", UG_STAND_IN_TORCH="lossy")
    assert report.status == 0, report.text
    hoppers = [f"hopper/{feature}" for feature in ("wgmma", "tma", "producer", "persistent")]
    assert report.taken()[:7] == ["smoke/add", *hoppers, "tune/matmul_bf16", "eager/matmul_bf16"]
    assert report.taken() == list(report.statuses())
    assert set(report.statuses().values()) == {"passed"}
    assert "REHEARSAL" in report.text and "REHEARSAL" in report.printed
    # A kernel of PyTorch's takes 40 us from a cold and clean L2, and one that follows it takes 4.
    right, ours, _, *peers, aim = report.row("matmul_bf16")
    assert [right, ours, *peers] == ["yes", "50.0", "40.0", "40.0", "0.80"]
    assert aim == "95% of cuBLAS: MISSED, at 80.0%"
    assert report.row("swiglu_bf16")[3:6] == ["44.0", "44.0", "0.88"]
    assert "85% of the bandwidth: MISSED" in report.row("swiglu_bf16")[-1]
    assert report.row("timers/matmul_bf16")[-1] == "50.0 us by CUPTI, and 53.0 by events"
    assert report.row("random/matmul_bf16")[-1] == "right: 2 of 2 at small, 2 of 2 at aligned"
    assert report.taken()[-1] == "profile/swiglu_bf16"
    assert "Duration" in (report.folder / "profile.txt").read_text()
    assert {name for name, _ in report.trials()} >= {"add", "matmul_bf16", "swiglu_bf16"}
    files = list(report.folder.iterdir())
    assert len(files) <= 8 and all(file.is_file() for file in files)


def test_a_wrong_candidate_fails_the_check_and_its_kernel_keeps_its_row(check, programs, tmp_path):
    flags = "--workloads=swiglu_bf16 --stages=tune --no-peers --trials=3 --budget=600"
    fault = {"CXX": "c++-with-a-fault", "UG_STAND_IN_SEEN": str(tmp_path / "seen")}
    report = check(flags, **fault)
    assert (report.status, report.statuses()) == (1, {"tune/swiglu_bf16": "FAILED"})
    assert report.row("swiglu_bf16")[:2] == ["its winner is, but a candidate FAILED", "50.0"]
    assert re.search(r"^wrong: .*\nlaunch ", report.text, re.M)
    assert ("swiglu_bf16", "wrong") in report.trials()
    assert "a candidate was rejected" in (report.folder / "ug-tuned.log").read_text()

    # The same build would only fail again, and choosing other steps does not hide the failure.
    again = check(f"{flags} --resume")
    assert (again.status, again.taken()) == (1, [])
    assert check("--stages=smoke --resume").status == 1

    mended = shutil.copytree(programs, tmp_path / "mended", symlinks=True)
    (mended / "ug-tuned").write_text((programs / "ug-tuned").read_text() + "# Mended.\n")
    again = check(f"{flags} --resume --bin={mended}")
    assert (again.status, again.taken()) == (0, ["tune/swiglu_bf16"])


def test_a_wrong_random_schedule_fails_its_kernel_alone(check, tmp_path):
    fault = {"CXX": "c++-with-a-fault", "UG_STAND_IN_SEEN": str(tmp_path / "seen")}
    report = check("--workloads=swiglu_bf16,adam --stages=random", **fault)
    assert report.status == 1
    assert report.row("random/swiglu_bf16")[-1] == "right: 1 of 1 at small, 0 of 1 at aligned"
    assert report.row("swiglu_bf16")[0] == "NO: random failed"
    assert report.row("adam")[0] == "so far: by random"


def test_a_step_that_runs_out_of_time_is_no_pass(check):
    start = time.monotonic()
    report = check(
        "--workloads=dot,adam --stages=sanitizer --minutes=0.12", UG_STAND_IN_TOOLS="hang:dot"
    )
    assert time.monotonic() - start < 20
    assert report.status == 3 and "NOT FINISHED" in report.text and "PASSED" not in report.text
    assert report.row("sanitizer/dot")[::2] == ["unfinished", "out of time"]
    assert report.row("sanitizer/adam")[::2] == ["unfinished", "not started"]
    assert report.row("dot")[0] == "not known"


def descendants(pid):
    found = []
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in file.read_text().split():
                found += [child, *descendants(child)]
    return found


def command_of(pid):
    """Empty for one that has ended."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


def wait_until(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)


def test_a_killed_run_keeps_its_results_and_goes_on_elsewhere(command, check, tmp_path):
    flags = "--workloads=add,dot --stages=smoke,tune,sanitizer --no-peers"
    with subprocess.Popen(
        command(flags), env=os.environ | {"UG_STAND_IN_TOOLS": "hang:dot"}
    ) as first:
        try:
            wait_until(lambda: any(b"sleep" in command_of(pid) for pid in descendants(first.pid)))
            children = descendants(first.pid)
        finally:
            first.kill()
    wait_until(lambda: not any(map(command_of, children)))
    killed = Report(tmp_path / "out")
    assert "NOT FINISHED" in killed.text
    assert killed.row("winner/dot")[::2] == ["unfinished", "the check ended during this step"]
    assert killed.row("dot")[:2] == ["so far: by tune", "50.0"]

    before = {file: file.read_bytes() for file in killed.folder.iterdir()}
    resumed = check(f"{flags} --resume={killed.folder}", out="next")
    assert resumed.status == 0, resumed.text
    assert resumed.taken() == ["smoke/add", "winner/dot", "sanitizer/add", "sanitizer/dot"]
    assert resumed.row("dot")[:2] == ["so far: by tune, winner, sanitizer", "50.0"]
    assert ("dot", "ok") in resumed.trials()
    assert before == {file: file.read_bytes() for file in killed.folder.iterdir()}


def test_tools_that_the_host_forbids_are_not_run_and_a_finding_fails(check):
    flags = "--workloads=dot --stages=tune,sanitizer,profile --no-peers --resume"
    report = check(flags, UG_STAND_IN_TOOLS="refuse")
    assert report.status == 4 and "INCOMPLETE" in report.text
    assert list(report.statuses().values()) == ["passed", "not run", "not run", "not run"]
    assert "Device not supported" in report.row("winner/dot")[-1]
    assert "LibraryNotLoaded" in report.row("profile/dot")[-1]

    report = check(flags, UG_STAND_IN_TOOLS="race:dot")
    assert report.status == 1 and "Race reported" in report.text
    assert list(report.statuses().values()) == ["passed", "FAILED", "passed", "passed"]
    assert report.row("dot")[0] == "NO: winner failed"


@pytest.mark.parametrize(
    "flags, fault, reason",
    [("", "timeless", "a time of 0"), ("--python=/no/python", "", "no PyTorch for a GPU")],
)
def test_without_pytorchs_time_ours_stands_and_no_aim_is_met(check, flags, fault, reason):
    report = check(f"--workloads=matmul --stages=tune {flags}", UG_STAND_IN_TORCH=fault)
    assert report.status == 4 and reason in report.row("eager/matmul")[-1]
    assert report.row("matmul")[3:] == ["", "", "", "85% of cuBLAS: not measured"]
    assert report.trials() == [("matmul", "ok")]


def test_pytorch_cannot_take_the_time_of_our_own_steps(check):
    flags = "--workloads=matmul_bf16 --stages=tune,random --budget=0 --minutes=0.35"
    report = check(flags, UG_STAND_IN_TORCH="hang")
    assert report.status == 3
    assert list(report.statuses().values()) == ["passed", "unfinished", "passed", "unfinished"]
    assert report.taken()[1] == "eager/matmul_bf16"


def test_a_model_whose_packages_are_missing_is_not_run(programs, tmp_path):
    (tmp_path / "timm.py").write_text("raise ImportError('no timm here')")
    daemon = Daemon(programs, tmp_path / "home")
    daemon.environment["PYTHONPATH"] = f"{tmp_path}:{daemon.environment.get('PYTHONPATH', '')}"
    daemon.deadline = time.monotonic() + 300
    pytorch = PyTorch(daemon, "python-with-a-gpu")
    with contextlib.closing(daemon), contextlib.closing(pytorch):
        outcome = pytorch.run_script(ROOT / "bench/models.py", MODELS[0], "--device=cuda")
    assert outcome.status is Status.NOT_RUN and "no timm here" in outcome.summary


def test_a_graph_that_misses_our_launches_is_noticed(programs, tmp_path):
    daemon = Daemon(programs, tmp_path / "home", UG_STAND_IN_TORCH="no-replay")
    with contextlib.closing(daemon):
        [done] = daemon.run_together([["python-with-a-gpu", str(ROOT / "bench/gpu_calls.py")]])
    assert done.status == 1
    assert "dot: side stream right, graph capture WRONG, torch_op right" in done.out


def test_it_stops_at_once_with_no_gpu_a_failed_smoke_test_or_nothing_to_resume(check, tmp_path):
    report = check("", UG_STAND_IN_FAIL="cuInit:1:100")
    assert report.status == 1 and "finds no GPU" in report.printed
    report = check("", UG_STAND_IN_FAIL="cuModuleLoadData:1:209")
    assert (report.status, report.taken()) == (1, ["smoke/add"]) and "error 209" in report.text
    refused = check(f"--resume={tmp_path / 'mistyped'}")
    assert refused.status == 2 and "cannot resume" in refused.printed
    assert "error 209" in refused.text


def test_aligned_sizes_bring_in_wide_copies_and_winners_shrink_to_them(programs, tmp_path):
    def blocks(schedule):
        return math.prod(map(int, re.findall(r":grid:(\d+)", schedule)))

    def tiles(schedule):
        return re.sub(r":(grid|loop|carry):\d+", "", schedule)

    assert all(len(kernel_arguments(name, "aligned")) > 1 for name in NAMES)
    with contextlib.closing(Daemon(programs, tmp_path / "home")) as daemon:
        for name in ("matmul", "matmul_bf16", "gated_f16", "attention_bf16"):
            source = daemon.text("show", *kernel_arguments(name, "aligned"), "--as=cuda")
            assert ("ug_copy<16>" if name == "matmul" else "ug_tensor_copy") in source, name
            large = daemon.text("show", *kernel_arguments(name, "gpu"), "--as=schedule")
            sizes, small = NvidiaTools(daemon).shrink(name, large)
            assert (sizes, tiles(small)) == ("aligned", tiles(large))
            assert 10 * blocks(small) < blocks(large)


def test_a_gradient_is_timed_with_the_forward_kernel_that_saves_for_it(check):
    report = check("--workloads=cross_entropy --stages=gradients")
    assert (report.status, report.statuses()) == (0, {"gradient/cross_entropy": "passed"})
    assert re.match(r"forward [\d.]+ us .*; backward ", report.row("gradient/cross_entropy")[-1])


def test_the_most_telling_searches_come_first():
    steps = [step.name for step in Plan(make_parser().parse_args([]), Results(), "").steps()]
    searches = [f"{kind}/{name}" for name in LEADING for kind in ("tune", "eager")]
    first = ["smoke/add", *searches, "compiled/gated_f16"]
    assert steps[: len(first)] == first and len(set(steps)) == len(steps)
    assert {f"{kind}/{name}" for name in NAMES for kind in ("tune", "random", "winner")} < set(
        steps
    )


def test_a_ratio_never_spans_two_models_of_gpu(check, tmp_path):
    flags = "--workloads=add,dot --stages=tune --resume"
    check(f"{flags} --no-peers")
    file = tmp_path / "out/results.json"
    saved = json.loads(file.read_text())
    saved["steps"]["tune/dot"]["gpu"] = "Another GPU"
    file.write_text(json.dumps(saved))
    taken = check(f"{flags} --python=/no/python").taken()
    assert "tune/dot" in taken and "tune/add" not in taken


@pytest.mark.parametrize(
    "name, floor_us, eager_us, timer, met",
    [
        ("matmul", 99, 84, "cupti", False),
        ("matmul", 1, 86, "cupti", True),
        ("matmul", 99, 500, "events", None),
        ("matmul_bf16", 99, 94, "cupti", False),
        ("matmul_bf16", 1, 96, "cupti", True),
        ("attention_bf16", 99, 89, "cupti", False),
        ("attention_bf16", 1, 91, "cupti", True),
        ("gated_f16", 99, 500, "cupti", None),
        ("decode_attention", 84, 500, "cupti", False),
        ("softmax", 86, 0, "cupti", True),
        ("conv3x3", 99, 500, "cupti", None),
    ],
)
def test_each_kernel_is_held_to_its_own_aim(name, floor_us, eager_us, timer, met):
    ours = {"time_us": 100, "floor_us": floor_us, "timer": "cupti"}
    figures = {"tune": ours, "eager": {"time_us": eager_us, "timer": timer}}
    records = {kind: Record(Status.PASSED, "", figures=each) for kind, each in figures.items()}
    assert judge(name, records).met is met


@pytest.mark.parametrize("compiled_us, met", [(99, False), (101, True)])
def test_a_fused_product_is_held_to_torch_compile(compiled_us, met):
    times = {"tune": 100, "eager": 500, "compiled": compiled_us}
    records = {
        kind: Record(Status.PASSED, "", figures={"time_us": time_us, "timer": "cupti"})
        for kind, time_us in times.items()
    }
    assert judge("gated_f16", records).met is met


def test_attention_is_set_beside_the_fastest_backend_that_runs(monkeypatch):
    import gpu_peer
    import torch

    def time_us():
        if torch.backends.cuda.mem_efficient_sdp_enabled():
            raise RuntimeError("No available kernel")
        return 3 if torch.backends.cuda.cudnn_sdp_enabled() else 5

    monkeypatch.setattr(gpu_peer, "time_call", lambda call, *_: {"time_us": call(), "timer": ""})
    fastest = gpu_peer.time_fastest_attention(time_us, None, "")
    assert (fastest["time_us"], fastest["backend"]) == (3, "CUDNN_ATTENTION")

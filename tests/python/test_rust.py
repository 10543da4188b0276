"""The C library from outside: its symbols, and the Rust crate over it, with Debian's Rust."""

import ctypes
import os
import re

from conftest import BUILD, ROOT, run

LIBRARY = BUILD / "lib/libug_tune.so"


def cargo(command, *words):
    # Not whichever newer Rust comes first on the PATH.
    environment = os.environ | {
        "PATH": f"/usr/bin:{os.environ['PATH']}",
        "UG_TUNE_LIB_DIR": str(LIBRARY.parent),
        "LD_LIBRARY_PATH": str(LIBRARY.parent),
        "CARGO_TARGET_DIR": str(BUILD / "rust"),
        "CARGO_HOME": str(BUILD / "rust/home"),
    }
    words = [command, "--offline", "--locked", "--quiet", *words]
    return run("/usr/bin/cargo", *words, cwd=ROOT / "client/rust", env=environment)


def test_the_library_exports_its_api_and_nothing_else():
    lines = run("nm", "--dynamic", "--defined-only", "--demangle", LIBRARY).splitlines()
    symbols = {line.split(" ", 2)[2] for line in lines}
    header = (ROOT / "client/include/ug_tune/c_api.h").read_text()
    declared = set(re.findall(r"\b(ug_tune_\w+)\(", header))
    assert {name for name in symbols if not name.startswith("ug_tune::")} == declared
    assert not [name for name in symbols if "google::" in name or "ugtune::" in name]


def test_every_c_function_refuses_null():
    library = ctypes.CDLL(LIBRARY)
    library.ug_tune_error.restype = ctypes.c_char_p
    header = (ROOT / "client/include/ug_tune/c_api.h").read_text()
    for name, formals in re.findall(r"^ug_tune_status (\w+)\((.*?)\);", header, re.M | re.S):
        assert library[name](*[None] * len(formals.split(","))) == 1, name
        assert b"is NULL" in library.ug_tune_error(), name
    library.ug_tune_request_free(None)
    library.ug_tune_function_free(None)


def test_the_crates_tests_pass():
    assert "7 passed" in cargo("test")


def test_the_example_sends_an_ssa_and_runs_it():
    assert "starts with [-31.5, -30.5, -29.5]" in cargo("run", "--example", "center_rows")

"""`cmake --install`, and projects that build against it. scripts/check-packages has the rest."""

import subprocess

import pytest
from conftest import BUILD, ROOT, run


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder)
    return folder


def build(source, folder, prefix):
    run("cmake", "-G", "Ninja", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", folder)


def test_the_example_project_and_a_checked_in_export(prefix, tmp_path):
    build(ROOT / "examples/cpp", tmp_path / "example", prefix)
    run("ug-tune", "stop")
    assert "sums[511] = 500," in run(tmp_path / "example/at_run_time")
    assert run(tmp_path / "example/from_c", tmp_path / "k.ugk") == "y[2] = 1.5\n"
    assert (prefix / "share/ug-tune/rust/src/lib.rs").exists()
    assert run(tmp_path / "example/at_build_time") == "y[0] = 1 / 256\n"
    assert "ug_tune" not in run("ldd", tmp_path / "example/at_build_time").replace(
        str(tmp_path), ""
    )

    run("ug-tune", "cache", "export", "--out", tmp_path / "tuned.jsonl")
    run("ug-tune", "cache", "rm", "--all")
    project = f"""cmake_minimum_required(VERSION 3.22)
        project(p C)
        find_package(UgTune 0.1 REQUIRED)
        ug_tune_add_kernel(k FILE {ROOT}/examples/softmax.ug KERNEL softmax SIZES R=64 C=256
                           SCHEDULES tuned.jsonl)
        add_executable(main {ROOT}/examples/cpp/at_build_time.c)
        target_link_libraries(main k)"""
    (tmp_path / "CMakeLists.txt").write_text(project)
    build(tmp_path, tmp_path / "build", prefix)
    assert run(tmp_path / "build/main") == "y[0] = 1 / 256\n"
    tuned = (tmp_path / "example/tuned_softmax.ug-tune/softmax.c").read_text()
    assert (tmp_path / "build/k.ug-tune/softmax.c").read_text() == tuned

    (tmp_path / "CMakeLists.txt").write_text(project.replace("R=64", "R=65"))
    with pytest.raises(AssertionError, match="has no schedule of `softmax`"):
        build(tmp_path, tmp_path / "build", prefix)


def test_two_sizes_in_one_program_need_their_own_names(prefix, tmp_path):
    project = f"""cmake_minimum_required(VERSION 3.22)
        project(p C)
        find_package(UgTune REQUIRED)
        set(kernel FILE {ROOT}/examples/softmax.ug KERNEL softmax BUDGET 0s)
        ug_tune_add_kernel(two ${{kernel}} SIZES R=1 C=2)
        ug_tune_add_kernel(four ${{kernel}} SIZES R=1 C=4 NAME wide)
        add_executable(main main.c)
        target_link_libraries(main two four)"""
    (tmp_path / "main.c").write_text("""#include "softmax.h"
        #include "wide.h"
        float x[4], y[2], z[4];
        int main(void) { softmax(x, 1, y); wide(x, 1, z); return y[1] != 0.5 || z[3] != 0.25; }""")
    (tmp_path / "CMakeLists.txt").write_text(project.replace("NAME wide", ""))
    with pytest.raises(AssertionError, match="softmax_IS_EXPORTED_TWICE"):
        build(tmp_path, tmp_path / "build", prefix)
    (tmp_path / "CMakeLists.txt").write_text(project)
    build(tmp_path, tmp_path / "build", prefix)
    run(tmp_path / "build/main")


def test_a_program_links_the_library_and_its_own_stubs(prefix, tmp_path):
    run("protoc", f"-I{prefix}/include", f"--cpp_out={tmp_path}", "ugtune/v1/artifact.proto")
    (tmp_path / "main.cc").write_text(r"""#include <ug_tune/ug_tune.h>
        #include "ugtune/v1/artifact.pb.cc"
        int main(int, char** words) {
          const auto kernel = ug_tune::Kernel::FromFile(words[1]);
          const ug_tune::Function function = ug_tune::Client().Compile(kernel, {"cpu"});
          ugtune::v1::Launch launch;
          launch.set_entry(function.info().name);
          std::printf("%s %s", launch.GetTypeName().c_str(), launch.DebugString().c_str());
        }""")
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-rdynamic"]
    run("c++", "main.cc", "-I.", *flags, "-lug_tune", "-lprotobuf", "-omain", cwd=tmp_path)
    # Reading JSON takes the library's own descriptors.
    output = run(tmp_path / "main", ROOT / "examples/row_sums.pb.json")
    assert output == 'ugtune.v1.Launch entry: "row_sums"\n'


def test_a_cuda_kernel_builds_with_no_gpu(prefix, tmp_path):
    if subprocess.run("command -v nvcc", shell=True, check=False).returncode != 0:
        pytest.skip("nvcc is not installed")
    kernel = ROOT / "bench/workloads/add.ug"
    (tmp_path / "s").write_text(run("ug-tune", "show", kernel, "--as=schedule", "--target=sm_80"))
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.22)
        project(p CXX CUDA)
        find_package(UgTune REQUIRED)
        ug_tune_add_kernel(k FILE {kernel} KERNEL add SCHEDULES s TARGET sm_80)""")
    build(tmp_path, tmp_path / "build", prefix)
    assert b"sm_80" in (tmp_path / "build/libk.a").read_bytes()


def test_completion_knows_commands_and_flags(prefix):
    def complete(*words):
        script = f"""source {prefix}/share/bash-completion/completions/ug-tune
            COMP_WORDS=(ug-tune "$@"); COMP_CWORD=$#; _ug_tune; echo "${{COMPREPLY[@]}}" """
        return run("bash", "-c", script, "-", *words).split()

    assert complete("ca") == ["cache", "cancel", "calibrate"]
    assert complete("cache", "e") == ["export"]
    assert complete("tune", "k.ug", "--to") == ["--total-budget"]
    assert complete("tune", "k.ug", "--target", "avx512") == ["avx512", "avx512vnni", "avx512bf16"]
    assert complete("tune", "") == []
    assert "ug-tune cache rm --state" in run(prefix / "bin/ug-tune", "cache", "rm", "--help")

"""The kernels' own tests: on Arm, under AddressSanitizer and at 16 lanes. `make test-native`."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
KERNELS = ROOT / "griffin_serve" / "kernels" / "cpu"
SUPPORT = ROOT / "tests" / "support"
SOURCES = [*set(KERNELS.glob("*.cc")) - {KERNELS / "xla_handler.cc"}, SUPPORT / "kernel_driver.cc"]
TARGETS = list((KERNELS / "targets").glob("*.cc"))
BUILDS = {
    "arm": (["aarch64-linux-gnu-g++", "-O3", "-static"], TARGETS, "qemu-aarch64", "neon-dotprod"),
    "sanitised": (["g++", "-O1", "-fsanitize=address"], TARGETS, "", "baseline"),
    "wide": (["g++", "-O0"], [SUPPORT / "sixteen_lanes.cc"], "", "sixteen-lanes"),
}


@pytest.mark.parametrize("build", BUILDS)
def test_the_kernels_pass_their_tests(build, tmp_path):
    compiler, targets, emulator, version = BUILDS[build]
    compiler = [*compiler, "-std=c++17", "-ffp-contract=fast", "-pthread", f"-I{KERNELS}"]

    def compile_one(source):
        target = tmp_path / f"{source.stem}.o"
        subprocess.run([*compiler, "-c", source, "-o", target], check=True)
        return target

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, [*targets, *SOURCES]))
    subprocess.run([*compiler, *objects, "-o", tmp_path / "driver"], check=True)

    command = [sys.executable, "-m", "pytest", "-v", "-m", "native", "tests/kernels"]
    env = os.environ | {"KERNEL_DRIVER": f"{emulator} {tmp_path / 'driver'}"}
    result = subprocess.run(command, env=env, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    assert result.returncode == 0, result.stdout
    assert f"{version}] PASSED" in result.stdout

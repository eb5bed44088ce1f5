"""The kernel cross-compiled for Arm, with its inner loops run under qemu. `make test-arm`."""

import subprocess
from pathlib import Path

import jax

KERNEL = Path(__file__).parents[2] / "griffin_serve" / "kernels" / "cpu"
COMPILE = ["aarch64-linux-gnu-g++", "-std=c++17", "-O3", "-ffp-contract=fast", f"-I{KERNEL}"]


def test_the_tiles_are_right(tmp_path):
    source, program = Path(__file__).with_name("tile_check.cc"), tmp_path / "check"
    subprocess.run([*COMPILE, "-static", source, "-o", program], check=True)
    assert subprocess.check_output(["qemu-aarch64", program], text=True) == "neon\n"


def test_the_handler_compiles_to_vector_multiply_adds():
    command = [*COMPILE, f"-I{jax.ffi.include_dir()}", "-S", KERNEL / "matmul.cc", "-o", "-"]
    assert "fmla\tv" in subprocess.check_output(command, text=True)

"""Builds the optional C++ kernels. Everything else is in pyproject.toml."""

from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup

SOURCES = Path("griffin_serve/kernels/cpu")


def xla_headers() -> list[str]:
    jaxlib = find_spec("jaxlib")
    return [str(Path(jaxlib.origin).with_name("include"))] if jaxlib and jaxlib.origin else []


setup(
    ext_modules=[
        Extension(
            "griffin_serve.kernels._cpu",
            sources=sorted(map(str, SOURCES.rglob("*.cc"))),
            depends=sorted(map(str, SOURCES.rglob("*.h"))),
            include_dirs=xla_headers(),
            extra_compile_args=[
                "-std=c++17",
                "-O3",
                "-g0",
                "-ffp-contract=fast",
                "-fvisibility=hidden",
            ],
            optional=True,  # With no compiler the package still installs, and runs on XLA.
            py_limited_api=True,  # It is loaded through ctypes, so it suits every Python.
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)

"""Compile the hot modules: each `_name.py` that has a `_name.pyi` beside it."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SOURCE = Path("src")
# Arm would fuse multiplications and additions, and so round otherwise than x86-64.
FLAGS = ["-O3", "-g0", "-ffp-contract=off"]

extensions = [
    Extension(
        ".".join(stub.relative_to(SOURCE).with_suffix("").parts),
        [str(stub.with_suffix(".py"))],
        extra_compile_args=[*FLAGS, *os.environ.get("SPANLOOM_CFLAGS", "").split()],
    )
    for stub in sorted(SOURCE.rglob("_*.pyi"))
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        include_path=[str(SOURCE)],
        compiler_directives={
            "language_level": 3,
            "binding": False,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "initializedcheck": False,
            "auto_pickle": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)

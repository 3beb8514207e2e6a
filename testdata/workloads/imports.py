"""Imports many small modules, and never calls their functions. With `write`, it only creates them."""
import importlib
import py_compile
import sys
from pathlib import Path

MODULES = 600
BODY = "total = 0\nfor number in range(2000):\n    total += number\n"
FUNCTIONS = "".join(f"def never_called_{size}(x):\n" + "    x = x * 3 + 1\n" * size for size in range(1, 30))

if sys.argv[1:] == ["write"]:
    for index in range(MODULES):
        Path(f"small{index}.py").write_text(FUNCTIONS + BODY)
        py_compile.compile(f"small{index}.py")
else:
    for index in range(MODULES):
        importlib.import_module(f"small{index}")

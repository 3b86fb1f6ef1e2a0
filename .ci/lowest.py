"""Print the lowest version that pyproject.toml allows of each dependency, as pip's constraints.

torch is left out: `installs` takes its lowest series from conda-forge, which has builds without CUDA.
"""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in project["dependencies"]:
    name, lowest = requirement.split(">=")
    if name != "torch":
        print(f"{name}=={lowest}")

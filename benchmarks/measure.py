"""Running the command line as a user does, and measuring it."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from openmm_bridge.report.numbers import time_text


@dataclass(frozen=True)
class Usage:
    status: int
    seconds: float
    cpu_seconds: float
    gigabytes: float  # peak resident memory


def command(*arguments: object) -> Usage:
    began = time.monotonic()
    line = [sys.executable, "-m", "openmm_bridge", *map(str, arguments)]
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    assert process.stderr
    messages = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        print(messages.splitlines()[-1], file=sys.stderr)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(
        os.waitstatus_to_exitcode(status), time.monotonic() - began, usage.ru_utime + usage.ru_stime, peak / 1e9
    )


def summary(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "summary.json").read_text())


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles: str) -> None:
    row(*titles)
    print("|" + "---|" * len(titles))


def passage(rate: dict[str, Any] | None) -> str:
    return f"{time_text(rate['mfpt_ns'])} ± {rate['mfpt_standard_error_ns'] / rate['mfpt_ns']:.1%}" if rate else "none"

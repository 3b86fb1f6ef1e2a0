"""Where a run's time goes, on one core: python benchmarks/kernel_share.py COMMAND_LINE...

For example: python benchmarks/kernel_share.py run cyclohexane --out /tmp/cyclohexane
"""

import cProfile
import pstats
import sys
from contextlib import redirect_stdout, suppress

from measure import header, row

from openmm_bridge import cli, workers

# The functions whose own time is that of the compiled code which they call.
PARTS = {
    "Force kernels: dynamics and its adjoint": ("_drain", "advance_blocks", "pull_back_blocks", "evaluate_blocks"),
    "Force kernels: jumps": ("run_dynamics", "jump"),
}


def in_this_thread(workplace, function, tasks, *, local=False):
    """The profiler sees one thread."""
    return (function(*task) for task in tasks)


if __name__ == "__main__":
    workers.Workplace.map = in_this_thread
    sys.argv += ["--threads", "1"]
    with cProfile.Profile() as profile, redirect_stdout(sys.stderr), suppress(SystemExit):
        cli.main()
    found = pstats.Stats(profile).stats
    total = sum(own for _, _, own, _, _ in found.values())
    header("Part", "Seconds", "Share")
    row("All", f"{total:.0f}", "100%")
    for title, names in PARTS.items():
        seconds = sum(found.pop(key)[2] for key in list(found) if key[2].startswith(names))
        row(title, f"{seconds:.1f}", f"{seconds / total:.0%}")
    for (file, _, name), (_, _, own, _, _) in sorted(found.items(), key=lambda item: -item[1][2])[:8]:
        row(f"{file.rpartition('openmm_bridge/')[2]}: {name}", f"{own:.1f}", f"{own / total:.0%}")

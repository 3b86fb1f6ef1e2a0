"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit
from numba.extending import intrinsic

# Kernels allocate nothing, so they need no reference counts, which would cost more than many of the terms do.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_FILES = [*sorted(Path(__file__).parent.glob("*.py")), Path(__file__).parents[1] / "bias.py"]
_SOURCES = hashlib.sha256(b"".join(path.read_bytes() for path in _FILES))


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only other kernels call."""
    return njit(**_INNER_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a small function into its callers, so that its lanes stay in registers."""
    return njit(forceinline=True, **_INNER_OPTIONS)(function)


@inlined
def unknown_false(count: int) -> bool:
    """False, for any count. Given a literal False, Numba would compile the callee a second time for that value."""
    return count < 0


def generated(function: Callable[..., Any]) -> Any:
    """Make a function for kernels to call from one that maps Numba's types to a signature and a writer of IR."""
    return intrinsic(function)


def cached(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk where that is possible."""
    try:
        return njit(nogil=True, cache=True, **options)(function)
    except RuntimeError:  # no folder is writable
        return njit(nogil=True, **options)(function)


def _versioned(function: Callable[..., Any]) -> Callable[..., Any]:
    """Numba only watches a function's own file. It names the cache after the function, so this covers the others."""
    function.__qualname__ += "_" + _SOURCES.hexdigest()[:12]
    return function


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function of lanes that Python calls."""
    return cached(_versioned(function), **_OPTIONS)


def driver(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and that may allocate. It may call this package's code and its file's."""
    return cached(_versioned(function), error_model="numpy", no_cfunc_wrapper=True)


def summing(function: Callable[..., Any]) -> Any:
    """Compile a driver whose sums may be taken in any order, so that they become vector instructions."""
    return cached(function, error_model="numpy", no_cfunc_wrapper=True, fastmath={"reassoc", "contract"})

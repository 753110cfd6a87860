"""Tunes glibc's allocator for XLA on a CPU, which asks for gigabytes at every step and gives them back."""

import os
import platform
import sys

# Huge pages make those gigabytes quick to get again, and smaller blocks are kept. Keeping the large ones too would
# be 5% faster, but fragments the heap until it holds two or three times the memory.
TUNABLES = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=268435456"


def restart_with_tuned_allocator() -> None:
    """Restarts the process, as glibc reads these settings only then. The user's own, even empty ones, are kept."""
    if platform.libc_ver()[0] == "glibc" and "GLIBC_TUNABLES" not in os.environ:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"GLIBC_TUNABLES": TUNABLES})

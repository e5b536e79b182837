"""Check that every native module was instrumented, and that the tests called all its entries.

The arguments are the meson folder of a sanitized build, and the processor builds that were tested.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

NATIVE = "src/bayescore/_native"
# Cython's name in C for a def. Counts of lines, and of inlined cdef functions, are not reliable.
ENTRY = re.compile(r"__pyx_(fuse_\w+)?pf_")
GENERATED = re.compile(r"__(pyx_unpickle|reduce_cython|setstate_cython|defaults__|get__|set__)")


def entries(library: Path) -> dict[str, int]:
    """How often each was called."""
    (notes,) = library.with_suffix(".so.p").glob("*.gcno")
    gcov = subprocess.check_output(["gcov", "--json-format", "--stdout", notes])
    return {
        function["name"]: function["execution_count"]
        for file in json.loads(gcov)["files"]
        for function in file["functions"]
        if ENTRY.match(function["name"]) and not GENERATED.search(function["name"])
    }


def main(meson: str, *builds: str) -> str | None:
    sources = sorted((Path(__file__).parents[1] / NATIVE).glob("*.pyx"))
    faults = []
    for module in (source.stem for source in sources if source.stem != "cpu"):
        for library in (Path(meson, NATIVE, build, f"{module}.abi3.so") for build in builds):
            calls = entries(library)
            if idle := [name for name, count in calls.items() if not count]:
                faults.append(f"No test in .ci/sanitized.txt calls {', '.join(idle)}.")
            checks = all(call in library.read_bytes() for call in (b"__asan_report", b"__ubsan_"))
            if not (calls and checks):
                faults.append(f"{library} is not instrumented.")
    return "\n".join(faults) or None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

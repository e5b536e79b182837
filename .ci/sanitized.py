"""Check that every native module was instrumented, and that the tests ran most of its lines.

The arguments are the meson folder of a sanitized build, and the processor builds that were tested.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

NATIVE = "src/bayescore/_native"
# Cython's names in C for def and cdef functions. The code that imports a module is not among them.
OWN_FUNCTION = re.compile(r"__pyx_(fuse_\w+)?p?f_")
LEAST_SHARE = 0.75


def share_run(library: Path) -> float:
    """The share of the lines of a module's own functions that ran."""
    (notes,) = library.with_suffix(".so.p").glob("*.gcno")
    gcov = subprocess.check_output(["gcov", "--json-format", "--stdout", notes])
    lines = [
        ((file["file"], line["line_number"]), line["count"])
        for file in json.loads(gcov)["files"]
        for line in file["lines"]
        if file["file"].endswith((".pyx", ".pxd", ".pxi"))
        and OWN_FUNCTION.match(line.get("function_name", ""))
    ]
    return len({place for place, count in lines if count}) / len({place for place, _ in lines})


def main(meson: str, *builds: str) -> str | None:
    sources = sorted((Path(__file__).parents[1] / NATIVE).glob("*.pyx"))
    faults = []
    print(f"{'lines run':<24}", *(f"{build:>9}" for build in builds))
    for module in (source.stem for source in sources if source.stem != "cpu"):
        libraries = [Path(meson, NATIVE, build, f"{module}.abi3.so") for build in builds]
        shares = [share_run(library) for library in libraries]
        print(f"{module:<24}", *(f"{share:>9.0%}" for share in shares))
        if min(shares) < LEAST_SHARE:
            faults.append(f"Too little of {module} ran: add its tests to .ci/sanitized.txt.")
        for library in libraries:
            if not all(call in library.read_bytes() for call in (b"__asan_report", b"__ubsan_")):
                faults.append(f"{library} is not instrumented.")
    return "\n".join(faults) or None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Run bayescore and its peers side by side, and check that their answers agree."""

import argparse
from importlib import import_module
from inspect import signature
from pkgutil import iter_modules

import bayescore
import peers
from suite.data import regression

WORKLOADS = {
    f"{module.name}.{workload.__name__}": workload
    for module in iter_modules(peers.__path__)
    for workload in getattr(import_module(f"peers.{module.name}"), "WORKLOADS", ())
}


def main():
    listing = "\n".join(f"  {name}: {workload.__doc__}" for name, workload in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"workloads:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("workloads", nargs="*", help="names, or their beginnings [all]")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--rows", type=int, help="of the batch workloads' large file [20,000,000]")
    arguments = parser.parse_args()
    chosen = [name for name in WORKLOADS if name.startswith(tuple(arguments.workloads) or "")]
    if not chosen:
        parser.error("no workload has such a name")
    bayescore.show_config()
    print("data         ", "reference" if regression("kin40k").real else "generated", flush=True)
    for name in chosen:
        sized = arguments.rows and "rows" in signature(WORKLOADS[name]).parameters
        WORKLOADS[name](arguments.repeats, **({"rows": arguments.rows} if sized else {}))


if __name__ == "__main__":
    main()

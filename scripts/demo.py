"""Runs stock RDMA programs on anyverbs. The argument is the path of the anyverbs command."""

import sys
from pathlib import Path

from harness.fabric import Fabric
from harness.processes import Failure

PAIRS = ("ibv_rc_pingpong -c", "ib_send_bw -F")


def main() -> None:
    with Fabric(Path(sys.argv[1])) as fabric:
        print("\n$ anyverbs run -- ibv_devices")
        print(fabric.run("ibv_devices"))
        for line in PAIRS:
            print(f"$ anyverbs run -- {line} &")
            print(f"$ anyverbs run -- {line} localhost", flush=True)
            print(fabric.run_pair(line).client)


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))

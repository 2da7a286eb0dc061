"""Takes single samples. Every server runs on one CPU, and every client on one other."""

import csv
import os
import re
import shlex
from pathlib import Path

from harness import perftest
from harness.fabric import Fabric
from harness.processes import Command, Failure, run, run_pair


def named_value(name: str, output: str) -> float:
    return next(float(line.split()[1]) for line in output.splitlines()
                if line.startswith(f"{name} "))


class Rig:
    def __init__(self, build: Path) -> None:
        cpus = sorted(os.sched_getaffinity(0))
        if len(cpus) < 2:
            raise Failure("the benchmarks need two CPUs")
        self.build = build.resolve()
        # `limits` picks the same two.
        self.pin_client, self.pin_server = (f"taskset -c {cpu}" for cpu in cpus[:2])

    def fabric(self, options: str = "") -> Fabric:
        return Fabric(self.build / "bin/anyverbs", options)

    def limit(self, name: str) -> float:
        return named_value(name, run(Command([str(self.build / "bench/limits"), name])))

    def idle(self, name: str) -> float:
        with self.fabric() as fabric:
            return named_value(name, fabric.run(shlex.quote(str(self.build / "bench/idle"))))

    def connections(self, name: str) -> float:
        line = f"{shlex.quote(str(self.build / 'bench/connections'))} {name}"
        with self.fabric() as fabric:
            outputs = fabric.run_cm_pair(f"{self.pin_server} {line} server",
                                         f"{self.pin_client} {line} client")
        return named_value(name, outputs.client)

    def perftest(self, line: str, column: str, options: str = "") -> float:
        with self.fabric(options) as fabric:
            outputs = fabric.run_pair(f"{self.pin_server} {line} -F",
                                      f"{self.pin_client} {line} -F")
        [row] = perftest.results(outputs.client)
        return row[column]

    def ucx(self, arguments: str, column: str) -> float:
        environment = {**os.environ, "UCX_TLS": "posix,cma,self"}
        server, client = (Command(f"{pin} ucx_perftest -f -v {arguments}".split(), environment)
                          for pin in (self.pin_server, self.pin_client))
        output = run_pair(server, client).client
        rows = csv.DictReader(output[output.index("iterations,"):].splitlines())
        return float(next(rows)[column])

    def system_calls(self, line: str) -> int:
        """Of the client's main thread, which is the one that posts and polls."""
        with self.fabric() as fabric:
            fabric.run_pair(f"{self.pin_server} {line} -F",
                            f"{self.pin_client} strace -o calls {line} -F")
            return len(re.findall(r"(?m)^\w+\(", (fabric.directory / "calls").read_text()))

    def system_calls_per_message(self, line: str) -> float:
        """Set-up costs the same in a short run and a long one, so the difference leaves it out."""
        few, many = 1000, 1_001_000
        extra = self.system_calls(f"{line} -n {many}") - self.system_calls(f"{line} -n {few}")
        return extra / (many - few)

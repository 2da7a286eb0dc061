"""A temporary fabric, and commands that run on it."""

import os
import pwd
import shlex
import tempfile
from pathlib import Path
from typing import Mapping, Optional

from harness.processes import (Command, Outputs, Process, run, run_pair, wait_for_success,
                               wait_until)

# The first layer of the file `ports`; see src/fabric/port_space.c.
PORT_RECORDS, PORT_RECORD_BYTES, PORT_FLAGS_AT, PORT_LISTENING = 4 << 16, 32, 25, 8


class Fabric:
    """`options` are those of `anyverbs run`. Commands start in `directory`, which `user` owns."""

    def __init__(self, anyverbs: Path, options: str = "",
                 user: Optional[pwd.struct_passwd] = None,
                 environment: Optional[Mapping[str, str]] = None) -> None:
        self.temporary = tempfile.TemporaryDirectory(prefix="anyverbs-")
        self.directory = Path(self.temporary.name)
        if user:
            os.chown(self.directory, user.pw_uid, user.pw_gid)
        inherited = {name: value for name, value in os.environ.items()
                     if not name.startswith("ANYVERBS_")}
        self.launcher = Command(
            [str(anyverbs.resolve()), "run", "--fabric", str(self.directory / "fabric"),
             *shlex.split(options), "--"],
            {**inherited, **(environment or {})}, self.directory, user)

    def __enter__(self) -> "Fabric":
        return self

    def __exit__(self, *_: object) -> None:
        self.temporary.cleanup()

    def command(self, line: str) -> Command:
        return self.launcher.plus(*shlex.split(line))

    def run(self, line: str) -> str:
        return run(self.command(line))

    def run_pair(self, server: str, client: Optional[str] = None) -> Outputs:
        """The client's command line is the server's, unless it is given."""
        return run_pair(self.command(server), self.command(client or server))

    def has_cm_listener(self) -> bool:
        """Looks without connecting, since these servers accept only once."""
        ports = self.directory / "fabric/ports"
        if not ports.exists():
            return False
        with ports.open("rb") as file:
            flags = file.read(PORT_RECORDS * PORT_RECORD_BYTES)[PORT_FLAGS_AT::PORT_RECORD_BYTES]
        return any(flag & PORT_LISTENING for flag in set(flags))

    def run_cm_pair(self, server_line: str, client_line: str) -> Outputs:
        """Runs the fabric's first server to listen through librdmacm, and then its client."""
        with Process(self.command(server_line)) as server:
            wait_until(self.has_cm_listener, server)
            with Process(self.command(client_line)) as client:
                wait_for_success(server, client)
                return Outputs(server.output(), client.output())

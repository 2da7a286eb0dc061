"""A temporary fabric, and commands that run on it."""

import os
import pwd
import shlex
import tempfile
from pathlib import Path
from typing import Mapping, Optional

from harness.processes import Command, Outputs, run, run_pair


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

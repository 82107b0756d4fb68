"""Builds the extension module and the command line, and puts both in the wheel."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CargoHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        profile = os.environ.get("WARPLOOM_PROFILE", "release")
        # One cargo run for both, so that they share their dependencies and the stock kernels compile once.
        # Cargo's features depend on what is selected, so only a build that has the tests in it serves them too.
        selection = "--workspace --lib --bins --tests" if profile == "test" else "-p warploom -p warploom-python"
        command = ["cargo", "build", "--locked", "--profile", profile, *selection.split()]
        command += ["--features", "warploom/static-ffi", "--message-format", "json-render-diagnostics"]
        log = subprocess.run(command, cwd=self.root, stdout=subprocess.PIPE, check=True).stdout
        built = {
            line["target"]["name"]: line["executable"] or line["filenames"][0]
            for line in map(json.loads, log.splitlines())
            if "filenames" in line and not line["profile"]["test"]
        }
        program, module = Path(built["warploom"]), built["warploom_python"]
        build_data["force_include"][str(program)] = f"warploom_cli/{program.name}"
        build_data["force_include"][module] = "warploom/_native" + (".pyd" if os.name == "nt" else ".abi3.so")
        build_data["tag"] = "cp310-abi3-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["pure_python"] = False

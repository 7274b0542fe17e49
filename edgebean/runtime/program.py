"""The runtime as a program: the service that systemd starts, and the installer in a package."""

import argparse
import json
import os
import sys
import zipfile
from pathlib import Path

from . import libraries
from .deployment import Deployment
from .faults import Fault
from .releases import SETTINGS

PAYLOAD = "payload/"


def main(archive: str) -> None:
    parser = argparse.ArgumentParser(description="Install this edgebean package on the board, or manage what is there.")
    parser.add_argument("action", nargs="?", default="install", choices=("install", "status", "rollback", "serve"))
    parser.add_argument("home", nargs="?", default=os.environ.get("EDGEBEAN_HOME") or "~/.local/share/edgebean")
    parser.add_argument("--watch", type=float, default=10, help="seconds to see the service run")
    options = parser.parse_args()
    home = Path(options.home).expanduser().absolute()
    libraries.use_own_folder(home)
    if options.action == "serve":
        from .service import serve

        return serve(home, Path(archive).parent.name)

    said = set()

    def tell(text: str) -> None:
        if text not in said:
            said.add(text)
            print(text, file=sys.stderr)

    deployment = Deployment(home, tell)
    try:
        if options.action == "install":
            with zipfile.ZipFile(archive) as package:
                deployment.stage(json.loads(package.read(SETTINGS).decode()), lambda name: package.read(PAYLOAD + name))
            deployment.activate(options.watch)
        elif options.action == "rollback":
            deployment.rollback(options.watch)
        print(json.dumps(deployment.status(), indent=1))
    except (Fault, OSError, ImportError, zipfile.BadZipFile) as error:
        print(f"{options.action} failed: {error}", file=sys.stderr)
        sys.exit(4)

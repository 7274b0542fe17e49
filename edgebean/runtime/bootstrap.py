"""The first code on a device. The host sends this text, and it fetches the rest only if the device lacks it."""

import hashlib
import importlib
import json
import os
import signal
import sys


def boot(digest: str, size: int, mark: str) -> None:
    def tell(**fields: object) -> None:
        print(mark + json.dumps(dict(fields, bytes=0)), flush=True)

    signal.alarm(60)
    home = os.path.expanduser(os.environ.get("EDGEBEAN_HOME") or "~/.local/share/edgebean")
    archive = os.path.join(home, "store", digest)
    try:
        os.makedirs(os.path.dirname(archive), mode=0o700, exist_ok=True)
        with open(archive, "ab+") as file:
            file.seek(0)
            present = hashlib.sha256(file.read()).hexdigest() == digest
        tell(result=present)
        if not present:
            aside = f"{archive}.{os.getpid()}"
            with open(aside, "wb") as copy:
                copy.write(sys.stdin.buffer.read(size))
            os.replace(aside, archive)
        os.utime(archive)
    except OSError as error:
        tell(error=f"It cannot write to {home}: {error.strerror}. Free some space there, or check its permissions.")
        return
    # In place of the working directory, whose files must not stand in for libraries.
    sys.path[:] = [archive, *filter(None, sys.path)]
    importlib.import_module("edgebean_runtime.agent").main(home)

"""The command line: parse, call `edgebean.api`, render."""

import errno
import logging
import sys

from edgebean.cli import devices, evaluating, field, importing, models, study  # noqa: F401  Importing registers the commands.
from edgebean.cli.app import app
from edgebean.errors import EdgebeanError, InputError

INTERRUPTED = 130
CURES = {
    errno.ENOSPC: "Free some space, and run the command again.",
    errno.EDQUOT: "Free some space, and run the command again.",
    errno.EACCES: "Check its permissions.",
    errno.EROFS: "Use a place that can be written.",
}


def main() -> None:
    # A file's name need not be UTF-8.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    log = logging.getLogger("edgebean")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app()
    except SystemExit as ending:
        # Typer turns Ctrl-C into this.
        if ending.code == INTERRUPTED:
            print("\nStopped. Nothing is left half written. Run the same command to resume.", file=sys.stderr)
        raise
    except MemoryError:
        print("The memory ran out. Close other programs, or use a smaller `size` or `batch_size`.", file=sys.stderr)
        sys.exit(InputError.exit_code)
    except EdgebeanError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(f"{place}{error.strerror or error}. {CURES.get(error.errno or 0, 'Check the path.')}", file=sys.stderr)
        sys.exit(InputError.exit_code)

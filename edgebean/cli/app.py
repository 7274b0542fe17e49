"""The Typer application, and what its commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

# The order in which a new user meets them. Any other follows.
FIRST_COMMANDS = ("demo", "build", "predict", "check", "deploy", "train", "import", "compress", "compile", "evaluate")


class MainJobFirst(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return [name for name in dict.fromkeys([*FIRST_COMMANDS, *self.commands]) if name in self.commands]


app = typer.Typer(
    help="Turn leaf photos into a small, robust INT8 model, and check it on the device.",
    cls=MainJobFirst,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    no_args_is_help=True,
    # Plain help does not import rich, which would double the time that it takes.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

BundlePath = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A bundle folder.")]
Device = Annotated[str, typer.Option(help="local, ssh://[user@]host[:port], or adb://[serial].")]
Json = Annotated[bool, typer.Option("--json", help="Put JSON alone on standard output.")]
Out = Annotated[Path, typer.Option(help="The bundle to write: a new folder, an empty one or an earlier bundle.")]
Skip = Annotated[bool, typer.Option("--skip-unreadable", help="Name unreadable photos and go on without them.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"edgebean {version('edgebean')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass

"""The `edit` command."""

import os
from pathlib import Path
from typing import Any, NoReturn

import click

from mrfcli.cli.options import PATH_TYPE, file_option
from mrfcli.cli.output import ExitCode
from mrfcli.errors import InputError
lazy from mrfcli.viewer.session import EditSession


def _exit_without_display() -> NoReturn:
    click.echo("Error: edit needs a display, and Qt cannot open one; without a display, use 'mrfcli segment'", err=True)
    os._exit(ExitCode.BAD_INPUT)


@click.command(epilog="\b\nExample:\n  mrfcli edit photo.jpg -o mask.png")
@click.argument("image", type=PATH_TYPE)
@file_option("-o", "--output", show_default="NAME_mask beside the image", help="Where Save writes the result.")
@click.option("--pretrained", metavar="NAME|DIR", help="A SAM 2 model, such as facebook/sam2.1-hiera-tiny.")
@file_option("-c", "--config", help="A YAML config; see 'mrfcli config segment'.")
@click.option("--set", multiple=True, metavar="KEY=VALUE", help="Set any config key, such as axes=ZYX.")
@click.option("--axes", metavar="ZYX", help="The axes of an array or a TIFF.")
def edit(image: Path, output: Path | None, **options: Any) -> None:
    """Segment an image or a volume interactively in napari, with clicks, boxes and strokes."""
    session = EditSession(image, output, **options)
    try:
        from mrfcli.viewer.widget import run_viewer
    except ImportError as error:
        raise InputError(f"edit needs napari and Qt: pip install 'mrfcli[viewer]' ({error})") from None
    run_viewer(session, _exit_without_display)

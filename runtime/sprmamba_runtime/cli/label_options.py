"""The options of every command that reads labels."""

from typing import Annotated

from typer import Option

from sprmamba_runtime.labels.settings import LabelSettings

_OPTIONS = {
    "labels": Option(metavar="FILE", help="The phases, as lines of `id name`."),
    "label_fps": Option(help="The rate of the truth's frame numbers or rows."),
    "first_id": Option(help="The id that the truth gives to the first phase. Default: as listed."),
    "gaps": Option(
        metavar="PHASE",
        help="The phase of time that no row covers, up to the end of the video; or `skip`.",
    ),
}
LabelOptions = Annotated[LabelSettings, _OPTIONS]

"""Command-line options in groups, so that no function takes dozens of them."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer
from typer import Option

from sprmamba_runtime.labels.settings import ROLES, LabelSettings

ModelOption = Annotated[
    Path | None,
    typer.Option("-m", "--model", help="The bundle. Default: $SPRM_MODEL, else ./sprm-model."),
]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter as options; pass the command instances.

    The library's settings know no typer, so they come as `Annotated[Settings, {field: Option}]`.
    """
    groups: dict[str, Any] = {}
    flat = []
    for parameter in inspect.signature(command).parameters.values():
        group = parameter.annotation
        options: Any = None
        if get_origin(group) is Annotated:
            group, options = get_args(group)
        if not is_dataclass(group):
            flat.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
            continue
        groups[parameter.name] = group
        for field in inspect.signature(groups[parameter.name]).parameters.values():
            shown = (
                Annotated[field.annotation, options[field.name]] if options else field.annotation
            )
            flat.append(field.replace(kind=field.KEYWORD_ONLY, annotation=shown))

    @wraps(command)
    def call(**values: Any) -> None:
        made = {
            name: group(**{field.name: values.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**values, **made)

    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call


_OPTIONS = {
    "labels": Option(metavar="FILE", help="The phases, as lines of `id name`."),
    "label_fps": Option(help="The rate of the truth's frame numbers or rows."),
    "first_id": Option(help="The id that the truth gives to the first phase. Default: as listed."),
    "gaps": Option(
        metavar="PHASE",
        help="The phase of time that no row covers, up to the end of the video; or `skip`.",
    ),
    "columns": Option(
        metavar="ROLE=NAME,...",
        help=f"The truth's columns, by heading or number. Roles: {', '.join(ROLES)}.",
    ),
    "time_unit": Option(help="The unit of the truth's times, where its headings do not say."),
    "tier": Option(metavar="NAME", help="The tier, attribute, column or sheet of the phases."),
}
LabelOptions = Annotated[LabelSettings, _OPTIONS]

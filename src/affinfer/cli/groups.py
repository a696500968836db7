"""Flags that several commands share are declared once, as the fields of a dataclass."""

import inspect
import shlex
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from affinfer.cli.shell_patterns import regrouped
from affinfer.errors import InputError


@dataclass(frozen=True)
class Invocation:
    """How a command was run. A command gets it by having a parameter of this type."""

    command: str
    """A shell line that runs it again."""
    options: dict[str, Any]
    """Every option's value, defaults included."""
    inputs: tuple[Path, ...]
    """The paths that it was given, other than `--out`."""


class Command(TyperCommand):
    """Refuses a second value for a flag that takes one, where Typer would keep the last in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = regrouped(args)
        met: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for flag, count in Counter(met).items():
            if count > 1 and not (flag.multiple or flag.is_flag or ctx.resilient_parsing):
                remedy = "Give it once" + ", with commas between the names" * (flag.metavar == "A,B,...")
                raise InputError(f"{flag.opts[0]} is given {count} times, but takes one value. {remedy}.")
        return super().parse_args(ctx, args)


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer a dataclass parameter as one flag for each field, and hand the command the dataclass."""
    own = inspect.signature(command, eval_str=True).parameters
    groups = {
        name: inspect.signature(parameter.annotation, eval_str=True).parameters
        for name, parameter in own.items()
        if _is_group(parameter.annotation)
    }
    flags = [inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)]
    for name, parameter in own.items():
        if parameter.annotation is not Invocation:
            members = groups[name].values() if name in groups else [parameter]
            flags += [member.replace(kind=inspect.Parameter.KEYWORD_ONLY) for member in members]

    @wraps(command)
    def run(context: typer.Context, **values: Any) -> None:
        def argument(name: str, kind: Any) -> Any:
            if kind is Invocation:
                return _invocation(context, values)
            return kind(**{field: values[field] for field in groups[name]}) if name in groups else values[name]

        command(**{name: argument(name, parameter.annotation) for name, parameter in own.items()})

    run.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return run


def _is_group(annotation: object) -> bool:
    return is_dataclass(annotation) and annotation is not Invocation


def _invocation(context: typer.Context, values: dict[str, Any]) -> Invocation:
    words = ["affinfer", str(context.info_name)]
    inputs = []
    for parameter in context.command.params:
        value = values.get(str(parameter.name))
        if value is None or value == parameter.default:
            continue
        flag = parameter.opts[:1] if parameter.param_type_name == "option" else []
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, bool):
                words += flag if item else parameter.secondary_opts[:1]
            else:
                words += [*flag, *map(str, item if isinstance(item, tuple) else [item])]
            if isinstance(item, Path) and parameter.name != "out":
                inputs.append(item)
    return Invocation(shlex.join(words), values, tuple(inputs))

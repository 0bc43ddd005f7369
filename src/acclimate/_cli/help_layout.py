"""The headings in `--help`. Typer's plain help has one list of commands, and one of options."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

from acclimate._cli.groups import READING_FLAGS

_COMMANDS = {
    "Start here": ("demo",),
    "The loop, in order": ("adapt", "confirm", "deploy", "update", "serve"),
    "Get a model": ("train", "import", "profile", "classes"),
    "Use a model": ("predict", "threshold", "export"),
    "Check and correct a model": ("label", "evaluate", "explain", "drift", "history"),
    "Research": ("methods", "bench", "diagnose"),
    "Upkeep": ("cache",),
}
_TRAINING_FLAGS = ("method", "plugins", "settings", "tune", "recipe", "epochs", "batch_size", "extensions")
_OPTIONS = {
    "Options for methods and training": _TRAINING_FLAGS,
    "Options for reading images, boxes and tables": tuple(READING_FLAGS),
}


class HeadedGroup(TyperGroup):
    """Lists the commands by what they are for."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, names in _COMMANDS.items():
            summaries = [(name.ljust(width), self.commands[name].get_short_help_str(formatter.width)) for name in names]
            with formatter.section(heading):
                formatter.write_dl(summaries)


class HeadedCommand(TyperCommand):
    """Lists a command's own options first, and then those that many commands share and few users need."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {heading: [] for heading in ("Arguments", "Options", *_OPTIONS)}
        for parameter in self.get_params(ctx):
            heading = next((heading for heading, names in _OPTIONS.items() if parameter.name in names), "Options")
            if parameter.param_type_name == "argument":
                heading = "Arguments"
            sections[heading].append(parameter.get_help_record(ctx))
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)

"""Options that many commands share, and opening the home that they name."""

import gc
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import click

from hermes_es.domain.errors import NotFound
from hermes_es.home import find_home

if TYPE_CHECKING:
    from hermes_es.api import Connection

Function = TypeVar("Function", bound=Callable[..., None])

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
at = click.option("--at", metavar="POSITION|TIME", help='Show it as it was then: 1200, "2h ago", "2027-01-02 05:02".')
_OF_CRON = ("create", "list", "run", "runs", "status", "tick")
_FILTERS: dict[str, dict[str, Any]] = {
    "job": {"help": "Only this job, with its runs and deliveries."},
    "run": {"help": "Only this run, with its deliveries."},
    "session": {"metavar": "KEY", "help": "Only this conversation, with its deliveries."},
    "type": {"multiple": True, "help": "Such as run.unknown, run or '*.failed'. It may be repeated."},
    "actor": {"help": "Only what this actor wrote, such as cli or serve."},
    "since": {"metavar": "TIME", "help": 'From this time on: "2h ago", "2027-01-02 05:02".'},
    "until": {"metavar": "TIME", "help": "Up to this time."},
    "after": {"type": click.IntRange(min=0), "metavar": "POSITION", "help": "Only after this position."},
    "before": {"type": click.IntRange(min=0), "metavar": "POSITION", "help": "Only before this position."},
}


def filters(*names: str) -> Callable[[Function], Function]:
    """These of the log's filters, or all."""

    def add(command: Function) -> Function:
        for name in reversed(names or list(_FILTERS)):
            command = click.option(f"--{name}", **_FILTERS[name])(command)
        return command

    return add


def limit(default: int | None) -> Callable[[Function], Function]:
    return click.option(
        "--limit", "-n", type=click.IntRange(min=1), default=default, show_default=True, help="The most rows."
    )


def _remember_home(ctx: click.Context, _: click.Parameter, value: str | None) -> None:
    if value == "":
        raise click.BadParameter("it is empty.")  # an unset shell variable must not stand for the default home
    if value is not None:
        ctx.meta["home"] = value


class Command(click.Command):
    """Takes --home, which may therefore stand anywhere on the line."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(
            click.Option(
                ["--home"],
                type=click.Path(file_okay=False),
                expose_value=False,
                callback=_remember_home,
                help="Where the data lives. [default: $HERMES_ES_HOME, else ~/.hermes-es]",
            )
        )


class Group(Command, click.Group):
    command_class = Command
    aliases: ClassVar[dict[str, str]] = {
        "add": "create",
        "rm": "remove",
        "delete": "remove",
        "history": "runs",
        "ls": "list",
    }

    def __init__(self, *args: Any, modules: Mapping[str, str] | None = None, **kwargs: Any) -> None:
        """`modules` names the commands of each module of this package. One is loaded only when it is called for."""
        super().__init__(*args, **kwargs)
        self._modules = {name: module for module, names in (modules or {}).items() for name in names.split()}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *self._modules]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = cmd_name if cmd_name in self.list_commands(ctx) else self.aliases.get(cmd_name, cmd_name)
        if ctx.parent is None and name in _OF_CRON and not ctx.resilient_parsing:
            raise click.UsageError(f"No such command {cmd_name!r}. Did you mean `cron {cmd_name}`?", ctx)
        if name not in self._modules:
            return self.commands.get(name)
        gc.disable()  # what imports make lives for ever, and searching it for garbage is a tenth of a short command
        try:
            module = import_module(f"hermes_es.cli.{self._modules[name]}")
        finally:
            gc.freeze()
            gc.enable()
        return next(one for one in vars(module).values() if isinstance(one, click.Command) and one.name == name)


def stands_alone(ctx: click.Context) -> bool:
    """Whether a group was called with no command. Its own options mean nothing to one, so they are refused there."""
    typed = click.core.ParameterSource.COMMANDLINE
    for option in ctx.command.params if ctx.invoked_subcommand else ():
        if option.expose_value and ctx.get_parameter_source(option.name or "") is typed:
            raise click.UsageError(f"{option.opts[0]} does not go before `{ctx.invoked_subcommand}`.")
    return ctx.invoked_subcommand is None


def job(required: bool = True) -> Callable[[Function], Function]:
    return click.argument("job", required=required, shell_complete=complete_job)


def complete_job(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from hermes_es.api import connect

    if not find_home(ctx.meta.get("home")).exists():
        return []
    with connect(ctx.meta.get("home")) as es:
        return sorted({name for job in es.jobs.list() for name in (job.id, job.name) if name.startswith(typed)})


def given_home() -> str | None:
    home: str | None = click.get_current_context().meta.get("home")
    return home


def connect(actor: str = "cli", *, create: bool = False) -> "Connection":
    """The home's store, closed when the command ends. Without `create`, a --home that is not there is refused."""
    from hermes_es.api import Connection
    from hermes_es.api.wiring import open_home
    from hermes_es.cli.render import progress_bar

    if not (create or given_home() is None or (home := find_home(given_home())).exists()):
        raise NotFound(f"there is no home at {home}; check --home, or make one there with `cron create` or `serve`")
    with progress_bar("Rebuilding the views") as progress:
        wiring = open_home(given_home(), progress)
    return click.get_current_context().with_resource(Connection(wiring, actor))

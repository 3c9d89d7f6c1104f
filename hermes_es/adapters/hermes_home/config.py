"""Hermes's settings: its zone, and the reset and key rules as tables for `config.toml`."""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from hermes_es.adapters.hermes_home.files import Fields, Source, given
from hermes_es.domain.errors import Invalid
from hermes_es.domain.reset import ResetPolicy
from hermes_es.domain.times import zone
from hermes_es.settings import SessionReset, Sessions, Settings

_VARIABLE = re.compile(
    r"""^(?:export )?(HERMES_TIMEZONE|SESSION_IDLE_MINUTES|SESSION_RESET_HOUR)=["']?([\w/+-]+)""", re.M
)
_BY_HAND = {
    "model": "the agent is set under [agent] in config.toml",
    "cron.script_timeout_seconds": "set liveness.script_seconds if you want it",
    "cron.max_parallel_jobs": "set scheduler.max_parallel if you want it",
    "cron.provider": "`serve` keeps time itself; Chronos is set under [chronos]",
    "display.busy_input_mode": "the queue's modes differ; see queue.mode",
    "agent.restart_drain_timeout": "set recovery.drain_seconds if you want it",
    "agent.gateway_auto_continue_freshness": "an unfinished turn is resumed however old it is",
    "session_reset.bg_process_max_age_hours": "a hold lasts until its process ends or it is released",
    "reset_by_type": "Hermes reads it only from gateway.json, and so does the import",
    "reset_by_platform": "Hermes reads it only from gateway.json, and so does the import",
}


class Config(NamedTuple):
    tz: str
    tables: dict[str, Fields]


def read_config(source: Source) -> Config:
    config, legacy = given(source.document("config.yaml", _yaml)), given(source.document("gateway.json"))
    variables = _variables(source)
    if variables is not None:
        source.leave_out(".env", "secrets and home channels are not copied; give them to `serve` yourself")
    for path, why in _BY_HAND.items():
        table, _, key = path.rpartition(".")
        if (given(config.get(table)) if table else config).get(key):
            source.leave_out(f"setting {path}", why)
    merged = {**legacy, **given(config.get("gateway")), **config}
    tables = {"session_reset": _resets(source, merged, legacy, variables or {}), "sessions": {}}
    with source.item("the settings for session keys"):
        flags = {key: merged[key] for key in ("group_sessions_per_user", "thread_sessions_per_user") if key in merged}
        tables["sessions"] = Sessions.model_validate(flags).model_dump(exclude_defaults=True)
    return Config(_zone(source, named_zone(source)), {name: table for name, table in tables.items() if table})


def named_zone(source: Source) -> Any:
    named = (_variables(source) or {}).get("HERMES_TIMEZONE") or os.environ.get("HERMES_TIMEZONE")
    return named or given(source.document("config.yaml", _yaml)).get("timezone")


def _variables(source: Source) -> Any:
    return source.document(".env", lambda data: dict(_VARIABLE.findall(data.decode(errors="replace"))))


def missing_tables(source: Source, config: Config, home: Path) -> list[str]:
    """The tables that `config.toml` lacks. One that is there is the user's own, and stays whole as it is."""
    path = home / "config.toml"
    own = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
    if "timezone" not in own and config.tz != Settings.model_construct().tz:
        source.leave_out("setting timezone", f"the jobs keep {config.tz}; set `timezone` for new jobs and daily resets")
    for name in sorted(own.keys() & config.tables.keys()):
        mine, theirs = (Settings.model_validate({name: values[name]}) for values in (own, config.tables))
        if mine.model_dump(include={name}) != theirs.model_dump(include={name}):
            source.leave_out(
                f"settings [{name}]", f"config.toml has its own; Hermes's are {json.dumps(config.tables[name])}"
            )
    return [name for name in config.tables if name not in own]


def append_tables(config: Config, names: list[str], home: Path) -> None:
    text = "".join(line + "\n" for name in names for line in _toml(name, config.tables[name]))
    with (home / "config.toml").open("a", encoding="utf-8") as file:
        file.write(f"\n# Imported from Hermes.{text}")


def _toml(name: str, table: Fields) -> Iterator[str]:
    if values := [f"{key} = {_literal(value)}" for key, value in table.items() if not isinstance(value, dict)]:
        yield from ("", f"[{name}]", *values)
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _toml(f"{name}.{key if re.fullmatch('[a-z_]+', key) else _literal(key)}", value)


def _literal(value: Any) -> str:
    """JSON's strings, numbers, booleans and lists of them are TOML's too, but for one control character."""
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    return json.dumps(whole, ensure_ascii=False).replace("\x7f", r"\u007f")


def _yaml(data: bytes) -> Any:
    try:
        return yaml.safe_load(data)
    except yaml.YAMLError as error:  # its own text quotes the file, which holds keys
        mark = getattr(error, "problem_mark", None)
        raise ValueError("it is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None


def _zone(source: Source, named: Any) -> str:
    """Like Hermes, fall back to the host's zone."""
    try:
        return zone(str(named).strip()).key if named else Settings.model_construct().tz
    except Invalid as error:
        source.leave_out("setting timezone", f"{error}; the jobs take this host's zone, as in Hermes")
        return Settings.model_construct().tz


def _resets(source: Source, merged: Fields, legacy: Fields, variables: dict[str, str]) -> Fields:
    default = given(merged.get("session_reset") or merged.get("default_reset_policy"))
    for name, key in {"SESSION_IDLE_MINUTES": "idle_minutes", "SESSION_RESET_HOUR": "at_hour"}.items():
        default |= {key: variables[name]} if name in variables else {}
    table = _policy(source, "session_reset", default) if default else {}
    if "notify_exclude_platforms" in default:
        with source.item("setting session_reset.notify_exclude_platforms"):
            excluded = {"notify_exclude_platforms": default["notify_exclude_platforms"]}
            table |= SessionReset.model_validate(excluded).model_dump(exclude_defaults=True)
    for name in ("by_type", "by_platform"):
        for key, rule in given(legacy.get(f"reset_{name}")).items():
            if key.isprintable():
                table.setdefault(name, {})[key] = _policy(source, f"reset_{name}.{key}", given(rule))
            else:
                source.leave_out(f"setting reset_{name}.{key}", "its name is not printable text")
    return table


def _policy(source: Source, name: str, fields: Fields) -> Fields:
    """A value that is wrong takes its default. For the mode that is `none`, which is how Hermes treats it too."""
    policy: Fields = {"mode": "none"}
    for key in ResetPolicy.model_fields:
        if key in fields:
            with source.item(f"setting {name}"):
                policy |= ResetPolicy.model_validate({key: fields[key]}).model_dump(include={key})
    return policy

import csv
import json
from pathlib import Path

import duckdb
import pytest
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

from hermes_es import Invalid, NotFound, Refused
from hermes_es.history import cursors, export, formats
from hermes_es.history.tables import json_schemas
from projections import EVENTS
from tests.support.past import SENDS, busy_day, crash, finished, tamper


@pytest.fixture
def es(connect, clock):
    es = connect(SENDS)
    busy_day(es, clock)
    return es


def lines(*paths):
    return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]


@pytest.mark.both_databases
@pytest.mark.parametrize(("format", "reader"), [("ndjson", "json"), ("csv", "csv"), ("parquet", "parquet")])
def test_duckdb_reads_every_table_in_every_format(es, tmp_path, format, reader):
    def ask(table, query):
        path = es.history.export(tmp_path / f"{table}.{format}", format, table=table).path
        return duckdb.sql(query.format(f"read_{reader}('{path}')")).fetchall()

    head = es.events.head()
    assert ask("events", 'SELECT count(*), max(position), epoch(max("at")) - epoch(min("at")) FROM {}') == [
        (head, head, 4800)
    ]
    runs = ask("runs", "SELECT status, count(*), max(duration_seconds) FROM {} GROUP BY 1 ORDER BY 1")
    assert runs == [("completed", 16, 0), ("unknown", 1, 4800)]
    assert ask("turns", "SELECT status, count(*) FROM {} GROUP BY 1 ORDER BY 1") == [
        ("completed", 8),
        ("interrupted", 1),
    ]


def test_parquet_is_typed_even_with_no_rows_and_grows_in_row_groups(es, tmp_path, monkeypatch):
    path = es.history.export(tmp_path / "none.parquet", "parquet", table="runs", at=0).path
    types = {name: kind for name, kind, *_ in duckdb.sql(f"DESCRIBE FROM '{path}'").fetchall()}
    assert (types["claimed_at"], types["exit_code"], types["late_result"]) == (
        "TIMESTAMP WITH TIME ZONE",
        "BIGINT",
        "BOOLEAN",
    )
    monkeypatch.setattr(formats, "_ROW_GROUP_BYTES", 1)
    path = es.history.export(tmp_path / "runs.parquet", "parquet", table="runs", text=True).path
    assert duckdb.sql(f"SELECT num_row_groups, num_rows FROM parquet_file_metadata('{path}')").fetchall() == [(3, 17)]


def test_the_cloudevents_package_reads_each_event_back(es, tmp_path):
    path = es.history.export(tmp_path / "out", "cloudevents", text=True).path
    read = [JSONFormat().read(CloudEvent, line) for line in path.read_bytes().splitlines()]
    seen = [(int(e.get_extension("position")), e.get_type(), e.get_subject(), e.get_time(), e.get_data()) for e in read]
    assert seen == [(e.position, e.type, e.stream, e.at, e.data) for e in es.events.list()]
    assert len({event.get_id() for event in read}) == len(read)
    assert {event.get_dataschema() for event in read} <= {schema["$id"] for schema in json_schemas().values()}


@pytest.mark.parametrize(
    ("table", "texts"),
    [
        ("events", ["digest", "report 3", "question 3", "agent:main"]),
        ("runs", ["digest", "report 3"]),
        ("turns", ["question 3", "fine", "agent:main"]),
    ],
)
def test_text_is_left_out_unless_asked_for(es, tmp_path, table, texts):
    for wanted in (False, True):
        path = es.history.export(tmp_path / "out", table=table, text=wanted).path
        assert [text in path.read_text() for text in texts] == [wanted] * len(texts)
    assert path.stat().st_mode & 0o777 == 0o600


def test_no_cell_of_a_csv_is_a_formula(es, tmp_path):
    outputs = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", 'a,"b"\n=1']
    for output in outputs:
        finished(es, "other", output)
    with es.history.export(tmp_path / "out", "csv", table="runs", text=True).path.open(newline="") as file:
        cells = [row["output"] for row in csv.DictReader(file)][-len(outputs) :]
    assert cells == [*(f"'{output}" for output in outputs[:-1]), outputs[-1]]


def test_a_table_is_exported_as_it_was(es, tmp_path):
    path = es.history.export(tmp_path / "out", table="runs", job="digest", at="00:20").path
    assert [row["status"] for row in lines(path)] == ["running", "completed", "completed"]


def test_the_schemas_describe_what_is_exported(es, tmp_path):
    schemas = json_schemas()
    assert schemas.keys() == EVENTS.keys()
    for row in lines(es.history.export(tmp_path / "out").path):
        schema = schemas[row["type"]]
        public = {name for name, field in schema["properties"].items() if not field.get("x-private")}
        assert set(schema.get("required", ())) <= row["data"].keys() == public


@pytest.mark.both_databases
@pytest.mark.parametrize(("owner", "step"), [(export.Exporter, "_pages"), (cursors, "move"), (Path, "rename")])
def test_each_event_arrives_once_wherever_an_export_stops(es, tmp_path, monkeypatch, owner, step):
    folder, taken = tmp_path / "out", []

    def take():
        for path in sorted(folder.glob("[!.]*")):
            taken.extend(row["position"] for row in lines(path))
            path.unlink()

    for _ in range(2):
        with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
            patched.setattr(owner, step, lambda *_, **__: 1 / 0)
            es.history.export(folder, cursor="lake")
        take()
        finished(es, "other")
        es.history.export(folder, cursor="lake")
        take()
        finished(es, "other")
    es.history.export(folder, cursor="lake")
    assert es.history.export(folder, cursor="lake").path is None
    take()
    assert taken == list(range(1, es.events.head() + 1))


def test_with_a_cursor_a_run_or_a_turn_arrives_once_when_it_has_ended(es, tmp_path):
    def new(table):
        path = es.history.export(tmp_path / "out", table=table, cursor=table).path
        return [row["status"] for row in lines(path)] if path else []

    assert (len(new("runs")), len(new("turns"))) == (17, 9)
    going = es.runs.claim("other")
    assert new("runs") == []
    es.runs.fail(going.id, "no")
    es.runs.complete(going.id, "late")
    for _ in range(2):
        es.turns.next()
        crash(es)
    assert (new("runs"), new("turns")) == (["failed"], ["interrupted", "interrupted"])


def test_a_folder_that_is_ahead_of_its_cursor_is_refused(es, tmp_path):
    es.history.export(tmp_path / "out", cursor="lake")
    es.cursors.move("lake", 3)
    with pytest.raises(Refused, match="reaches past cursor lake"):
        es.history.export(tmp_path / "out", cursor="lake")
    with pytest.raises(Invalid, match="a cursor's name"):
        es.history.export(tmp_path / "out", cursor="../lake")


def test_a_cursor_moves_by_compare_and_set_and_notices_another_log(es):
    head = es.events.head()
    assert es.cursors.position("mine") == 0
    es.cursors.move("mine", 5, expected=0)
    with pytest.raises(Refused, match="somebody else has moved it"):
        es.cursors.move("mine", 6, expected=0)
    with pytest.raises(Invalid, match="no position"):
        es.cursors.move("mine", head + 1)
    assert (es.cursors.list(), es.events.head()) == ({"mine": 5}, head)
    tamper(es, "UPDATE events SET hash = x'00' WHERE rowid = 5")
    with pytest.raises(Refused, match="has since been changed"):
        es.cursors.position("mine")
    es.cursors.remove("mine")
    with pytest.raises(NotFound):
        es.cursors.remove("mine")

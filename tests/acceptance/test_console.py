"""The console in real Chromium, against a real `serve`."""

import os
import re
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import browser, visit  # noqa: F401  fixtures
from tests.support.programs import HERMES_ES, configure, shell_agent, wait_for

# ruff: noqa: F811  a test's arguments name the fixtures above
MARKUP = '<img src=x onerror="window.hit=1"><b>bold</b> & "#?%/'
UNTIL_TOLD = 'echo begun; until [ -e "$HERMES_ES_HOME/go" ]; do sleep 0.05; done; echo ended'


@pytest.fixture
def served(home, serve):
    shell_agent(home, 'text=$(cat); case "$text" in *slow*) sleep 600;; esac; echo "$text"')
    configure(home, 'http.tokens.auditor = { token = "auditor-0123456789abcdef", read_only = true }')
    return serve()


@pytest.fixture
def page(served, visit):
    page = visit(f"{served.url}/?token={served.token}")
    page.on("dialog", lambda dialog: dialog.accept())
    expect(title(page)).to_have_text("Nothing is wrong")
    return page


def title(page):
    return page.get_by_role("heading", level=1)


def button(page, name):
    return page.get_by_role("button", name=name)


def go(page, address):
    """Open a page of the console, and wait until it is drawn."""
    page.evaluate(
        """address => new Promise(done => {
            addEventListener("hashchange", done, { once: true });
            location.hash = address;
        })""",
        f"#/{address}",
    )
    expect(page.locator("main")).not_to_have_attribute("aria-busy", "true")


def add_job(served, name, command="true"):
    response = served.http.post("/api/jobs", json={"name": name, "schedule": "every 1h", "command": command})
    return response.raise_for_status().json()["job"]["id"]


def start_run(served, job):
    run = served.http.post(f"/api/jobs/{job}/run").json()["run"]["id"]
    wait_for(lambda: served.http.get(f"/api/runs/{run}/output").json()["output"], "its first output")
    return run


def head(served):
    return served.http.get("/api/events/head").json()["position"]


def hold(page, pattern, act):
    """Do `act`, and keep back the first request that matches. The result lets it through."""
    held = []
    page.route(pattern, lambda route: held.append(route), times=1)
    act()
    wait_for(lambda: page.evaluate("true") and held, "the request")  # Playwright runs handlers only during a call
    return held[0].continue_


def test_a_job_is_created_in_the_form_and_watched_as_it_runs(page, served, home):
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    page.get_by_role("link", name="New job").click()
    page.get_by_label("Name").fill("report")
    page.get_by_label("Schedule").fill("0 0 30 2 *")
    expect(page.locator("aside .problem")).to_be_visible()
    page.get_by_label("Schedule").fill("weekdays at 9am")
    expect(page.locator("aside li")).to_contain_text(["09:00:00"] * 5)
    button(page, "Create job").click()
    expect(page.get_by_role("alert")).to_contain_text("needs a prompt")
    page.get_by_label("Schedule").fill("in 1s")
    page.get_by_label("Run in a shell").check()
    page.get_by_label("Command").fill(UNTIL_TOLD)
    button(page, "Create job").click()

    page.get_by_role("row").filter(has_text="running").get_by_role("link").click()
    expect(page.locator("pre")).to_have_text("begun")
    (home / "go").touch()
    expect(title(page)).to_contain_text("completed")
    expect(page.locator("pre")).to_have_text("begun ended")


def test_scrubbing_goes_back_across_a_crash_and_a_link_shows_the_same(page, served, serve, visit):
    run = start_run(served, add_job(served, "backup", UNTIL_TOLD))
    before = head(served)
    served.kill()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    served = serve("--port", served.url.rpartition(":")[2])
    expect(title(page)).to_have_text("1 thing needs attention")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.get_by_role("link", name="Timeline").click()
    expect(page.get_by_role("link", name="Service crashed")).to_have_count(1)
    page.get_by_role("link", name="run unknown (owner dead)").press("Enter")
    expect(title(page)).to_contain_text("unknown")

    steps = {}
    for position in range(head(served) - 1, before - 1, -1):
        button(page, "Previous event").click()
        expect(page.locator(".reading")).to_contain_text(f"Event {position} of")
        steps[page.locator(".step code").inner_text()] = page.locator(".changes").text_content()
    assert "running→unknown" in steps["run.unknown"] and "running→lost" in steps["node.lost"]
    expect(page).to_have_url(re.compile(f"at={before}"))
    colleague = visit(page.url)
    colleague.get_by_label("Token").fill(served.token)
    colleague.keyboard.press("Enter")
    for tab in (page, colleague):
        expect(title(tab)).to_contain_text(re.compile(f"{run[:8]}.*running"))
        expect(tab.get_by_text("The past, read-only")).to_be_visible()
        expect(button(tab, "Cancel run")).to_be_disabled()

    page.get_by_role("slider").press("Home")
    expect(title(page)).to_have_text("Not here at this instant")
    button(page, "Back to now").click()
    expect(title(page)).to_contain_text("unknown")
    page.get_by_label("Go to a time").fill("1h ago")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"at=\d{4}-\d\d-\d\dT"))


def test_jobs_runs_and_sessions_can_be_changed(page, served):
    job = add_job(served, "backup", UNTIL_TOLD)
    before = served.http.get(f"/api/schedule/{job}").json()
    button(page, "Pause backup").click()
    button(page, "Resume backup").click()
    page.get_by_role("link", name="backup").click()
    page.get_by_role("link", name="Edit").click()
    page.get_by_text("More options").click()
    page.get_by_label("Longest run").fill("900")
    button(page, "Save").click()
    expect(title(page)).to_have_text("backup")
    assert served.http.get(f"/api/schedule/{job}").json() == {**before, "max_runtime": 900}
    button(page, "Run now").click()
    button(page, "Cancel run").click()
    expect(page.get_by_role("row").filter(has_text="failed")).to_contain_text("cancelled on request")

    key = served.send("slow")["session_key"]
    wait_for(lambda: served.http.get("/api/turns").json(), "the turn")
    for text in ("/queue first", "/queue second"):
        served.send(text)
    page.get_by_role("link", name="Sessions").click()
    page.get_by_role("link", name=key).click()
    expect(page.get_by_role("row").filter(has_text="Slot")).to_contain_text("first")
    expect(page.get_by_role("row").filter(has_text="Overflow 1")).to_contain_text("second")
    button(page, "Reset session").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    expect(page.get_by_role("cell", name="Reset (")).to_be_visible()


def test_the_log_is_filtered(page, served):
    add_job(served, "backup")
    go(page, "log")
    page.get_by_label("Type").fill("job.creatd")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("job.created")
    page.get_by_label("Type").fill("job")
    page.keyboard.press("Enter")
    expect(page.locator("td code")).to_have_text(["job.created"])
    page.get_by_role("link", name="Log").click()
    expect(page.locator("td code")).to_have_text(["job.created", "node.started"])
    expect(page.get_by_label("Type")).to_be_empty()
    page.get_by_label("Type").fill("node")
    page.keyboard.press("Enter")
    expect(page.locator("td code")).to_have_text(["node.started"])
    page.go_back()
    expect(page.get_by_label("Type")).to_be_empty()
    expect(page.get_by_label("Type")).to_be_focused()


def test_a_frozen_service_is_noticed_and_requests_to_it_are_given_up(page, served):
    add_job(served, "backup")
    page.clock.install()
    page.reload()
    expect(button(page, "Pause backup")).to_be_visible()
    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 5)
    served.process.send_signal(signal.SIGSTOP)
    try:
        button(page, "Pause backup").click()
        page.clock.run_for(15_000)
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        with page.expect_event("requestfailed", lambda request: request.method == "GET"):
            page.clock.run_for(47_000)
        expect(page.locator("#toast")).to_contain_text("may still have made the change")
    finally:
        served.process.send_signal(signal.SIGCONT)
    page.clock.resume()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_slow_page_holds_up_neither_another_page_nor_another_instant(page):
    hold(page, "**/api/console/timeline*", page.get_by_role("link", name="Timeline").click)
    page.get_by_role("link", name="Log").click()
    expect(title(page)).to_have_text("Log")
    hold(page, "**/api/events?*at=0*", button(page, "Previous event").click)
    button(page, "Next event").click()
    expect(page.locator(".step")).to_contain_text("node.started")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_saving_sends_only_what_was_changed_in_the_form(page, served):
    job = add_job(served, "backup")
    go(page, f"edit?id={job}")
    page.get_by_label("Name").fill("mine")
    for text in ("false", "true"):
        page.get_by_label("Command").fill(text)
    served.http.patch(f"/api/jobs/{job}", json={"name": "theirs", "command": "echo theirs"}).raise_for_status()
    expect(title(page)).to_have_text("Edit theirs")
    button(page, "Save").click()
    expect(title(page)).to_have_text("mine")
    expect(page.locator("pre")).to_have_text("$ echo theirs")

    go(page, f"edit?id={job}")
    page.get_by_label("Ask the agent").check()
    page.get_by_label("Prompt").fill("Say hello")
    button(page, "Save").click()
    expect(page.locator("pre")).to_have_text("Say hello")


@pytest.mark.parametrize(("schedule", "told"), [("every 2h", "backup is saved"), ("never", "Saving backup: Schedule")])
def test_a_late_answer_to_save_is_told_and_leaves_the_next_page_alone(page, served, schedule, told):
    go(page, f"edit?id={add_job(served, 'backup')}")
    page.get_by_label("Schedule").fill(schedule)
    release = hold(page, "**/api/jobs/*", button(page, "Save").click)
    go(page, "edit")
    page.get_by_label("Name").fill("half typed")
    release()
    expect(page.locator("#toast")).to_contain_text(told)
    assert page.evaluate("location.hash") == "#/edit"
    expect(page.get_by_label("Name")).to_have_value("half typed")


def test_a_zone_that_the_browser_does_not_know_is_shown_as_utc(home, serve, visit, tmp_path):
    (tmp_path / "Nowhere").write_bytes(files("tzdata").joinpath("zoneinfo/Etc/GMT-2").read_bytes())
    (home / "config.toml").write_text('timezone = "Nowhere"')
    served = serve(env={"PYTHONTZPATH": str(tmp_path)})
    page = visit(f"{served.url}/?token={served.token}")
    expect(page.locator(".zone")).to_have_text("UTC")
    go(page, "edit")
    page.get_by_label("Schedule").fill("0 3 * * *")
    expect(page.locator("aside li")).to_contain_text(["01:00:00"] * 5)
    expect(page.locator("aside")).to_contain_text("These are in UTC")


def test_a_position_past_the_head_shows_the_last_event(page, served):
    add_job(served, "backup")
    go(page, "?at=999999")
    expect(page.get_by_role("link", name="backup")).to_be_visible()
    expect(page.locator(".reading")).to_contain_text(f"Event {head(served)} of")
    expect(page).to_have_url(re.compile(f"at={head(served)}$"))


def test_a_forgotten_job_offers_nothing_to_do(page, served, cli):
    job = add_job(served, "backup")
    served.http.delete(f"/api/jobs/{job}").raise_for_status()
    cli("forget", "--job", job, "--yes")
    go(page, f"job?id={job}")
    expect(page.locator(".facts .badge")).to_contain_text("forgotten")
    expect(page.locator(".heading .actions")).to_be_empty()


def test_nothing_shows_without_the_token_and_a_read_only_one_cannot_act(served, visit):
    add_job(served, "payroll")
    for path in ("instant", "trouble", "jobs", "sessions", "timeline?start=1h+ago&end=now"):
        assert served.http.get(f"/api/console/{path}").status_code == 200
        assert httpx.get(f"{served.url}/api/console/{path}", trust_env=False).status_code == 401
    page = visit(f"{served.url}/?token=guess")
    expect(page.get_by_role("alert")).to_have_text("That token is not known here.")
    for address in ("", "timeline", "log", "job?id=payroll"):
        go(page, address)
        expect(title(page)).to_have_text("Sign in")
        assert "payroll" not in page.content()
    page.get_by_label("Token").fill("auditor-0123456789abcdef")
    button(page, "Sign in").click()
    expect(title(page)).to_have_text("payroll")
    expect(button(page, "Run now")).to_be_disabled()
    assert page.url == f"{served.url}/#/job?id=payroll"


@pytest.fixture
def other_port():
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<body>another site")

    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


def test_another_site_can_link_to_it_but_not_make_it_act(page, served, other_port):
    target, before = f"{served.url}/api/jobs/{add_job(served, 'payroll')}/run", head(served)
    post = """url => {
        document.body.append(Object.assign(document.createElement("form"), { action: url, method: "post" }));
        document.forms[0].submit();
    }"""
    for host, status in (("127.0.0.1", 403), ("localhost", 401)):  # the first is sent the cookie
        page.goto(f"http://{host}:{other_port}")
        page.evaluate(
            "url => fetch(url, { method: 'POST', mode: 'no-cors', credentials: 'include' }).catch(String)", target
        )
        read = "url => fetch(url, { credentials: 'include' }).then(answer => answer.text(), () => 'refused')"
        assert page.evaluate(read, f"{served.url}/api/console/jobs") == "refused"
        with page.expect_navigation() as posted:
            page.evaluate(post, target)
        assert posted.value.status == status
    assert head(served) == before

    page.goto(f"http://localhost:{other_port}")
    with page.expect_navigation() as followed:
        page.evaluate("url => { location = url }", f"{served.url}/#/job?id=payroll")
    assert "frame-ancestors 'none'" in followed.value.headers["content-security-policy"]
    expect(title(page)).to_have_text("payroll")


def test_users_text_stays_text_and_nothing_comes_from_other_hosts(page, served):
    job = add_job(served, MARKUP, f"echo '{MARKUP}'; exit 1")
    run = start_run(served, job)
    receipt = served.send(MARKUP, chat=MARKUP)
    served.outcome(receipt)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.reload()
    pages = ["timeline", "log", f"job?id={job}", f"edit?id={job}", f"run?id={run}", "", "log?at=3", "sessions"]
    for address in [f"session?id={receipt['session_id']}", *pages]:
        go(page, address)
        expect(page.locator("main")).to_contain_text(MARKUP.partition(" &")[0])
        assert page.evaluate("[window.hit, document.querySelector('main img, footer img')]") == [None, None]
    page.get_by_role("link", name=receipt["session_key"]).click()
    expect(page.get_by_role("cell", name=MARKUP)).to_have_count(2)
    assert asked and all(url.startswith(f"{served.url}/") for url in asked)


def test_it_works_by_keyboard_and_an_update_keeps_focus_and_typing(page, served):
    def tab_to(locator):
        for _ in range(30):
            page.keyboard.press("Tab")
            if locator.evaluate("node => node === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {locator}")

    first = add_job(served, "first")
    tab_to(page.get_by_role("link", name="New job"))
    page.keyboard.press("Enter")
    tab_to(page.get_by_label("Name"))
    page.keyboard.type("typed [by")
    add_job(served, "second")
    expect(page.locator(".reading")).to_contain_text(f"of {head(served)}")
    page.keyboard.type("] hand")
    for label, text in (("Schedule", "every 2h"), ("Prompt", "Say hello"), ("Deliver to", "\n")):
        tab_to(page.get_by_label(label))
        page.keyboard.type(text)
    expect(title(page)).to_have_text("typed [by] hand")
    tab_to(page.get_by_role("link", name="Overview"))
    page.keyboard.press("Enter")
    tab_to(button(page, "Pause second"))
    served.http.delete(f"/api/jobs/{first}")
    expect(page.get_by_role("link", name="first")).to_have_count(0)
    page.keyboard.press("Enter")
    expect(button(page, "Resume second")).to_be_focused()
    page.keyboard.press("[")
    expect(button(page, "Pause second")).to_be_disabled()
    page.keyboard.press("]")
    expect(page.locator(".step")).to_contain_text("job.paused")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The link that `demo` prints. Its environment names a store that it must not use."""
    folder = tmp_path_factory.mktemp("demo")
    log = tmp_path_factory.mktemp("log") / "demo.log"
    env = {**os.environ, "TMPDIR": str(folder), "HERMES_ES_HOME": str(folder / "own"), "HERMES_ES_STORE": "not this"}
    with log.open("w") as file:
        process = subprocess.Popen([*HERMES_ES, "demo"], stdout=file, stderr=file, env=env)
    try:
        wait_for(lambda: "Ctrl-C" in log.read_text() or process.poll() is not None, "the demo's link", 180)
        assert process.poll() is None, log.read_text()
        yield re.search(r"http://\S+", log.read_text())[0]
    finally:
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0, log.read_text()
    assert not list(folder.iterdir())


def test_the_demo_shows_its_incidents_and_runs_nothing(demo, visit, tmp_path):
    page = visit(demo)
    expect(page.get_by_text("Simulated data")).to_be_visible()
    expect(page.locator(".troubles li")).to_contain_text(
        ["silent past the bound", "link-check", "4004", "telegram:ops"]
    )
    go(page, "timeline")
    expect(page.get_by_role("link", name="run completed: 6h").locator(".stamp").nth(10)).to_be_attached()
    expect(page.get_by_role("link", name="run unknown (owner wedged)").locator(".silence")).to_be_visible()
    expect(page.get_by_role("link", name="turn interrupted")).to_have_count(3)
    expect(page.get_by_role("img", name="skipped (missed)").first).to_be_visible()

    go(page, "edit?id=daily-backup")
    page.get_by_label("Command").fill(f"touch {tmp_path}/ran")
    button(page, "Save").click()
    button(page, "Run now").click()
    page.get_by_role("row").filter(has_text="manual").filter(has_not_text="unknown").get_by_role("link").click()
    expect(title(page)).to_contain_text("completed")
    expect(page.locator("pre")).to_contain_text("nothing was really run")
    assert not (tmp_path / "ran").exists()


def test_the_timeline_zooms_from_a_month_to_a_second(demo, visit):
    page = visit(demo)
    go(page, "timeline")
    for name, length in (("Month", "30d"), ("Second", "1s"), ("Day", "1d")):
        button(page, name).click()
        expect(page.locator(".heading")).to_contain_text(f"· {length}")
        assert page.locator(".axis span").count() >= 3
    digest = page.get_by_role("link", name="run completed: 6h")
    box = digest.bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.5, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.75, box["y"] + 5, steps=3)
    page.mouse.up()
    expect(page.locator(".heading")).to_contain_text(re.compile(r"· 1h [23]\dm"))
    page.locator(".axis .rail").click()
    expect(page.get_by_role("link", name="run running: 3h")).to_be_visible()


_LEAST_CONTRAST = """() => {
    const pixel = new OffscreenCanvas(1, 1).getContext("2d");
    const light = (...colours) => {
        for (const colour of colours) Object.assign(pixel, { fillStyle: colour }).fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pixel.getImageData(0, 0, 1, 1).data].map(part => ((part / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const grounds = node => node ? [...grounds(node.parentElement), getComputedStyle(node).backgroundColor] : [];
    const texts = [...document.querySelectorAll("body *")].filter(node => node.firstChild?.data?.trim());
    const ratios = texts.map(node => light(getComputedStyle(node).color) / light(...grounds(node)));
    return [Math.min(...ratios.map(ratio => Math.max(ratio, 1 / ratio))), light(...grounds(document.body))];
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_fits_a_phone_and_can_be_read(demo, visit, scheme):
    page = visit(demo, viewport={"width": 360, "height": 740}, color_scheme=scheme)
    run = page.locator(".troubles a").first.get_attribute("href").removeprefix("#/")
    pages = ["timeline", "sessions", "log", "edit", "job?id=link-check", "session?id=agent:main:telegram:dm:4004"]
    for address in (*pages, run, "timeline?at=900", "?at=900", ""):
        go(page, address)
        expect(page.locator(".card").first).to_be_visible()
        sticking_out = """[...document.querySelectorAll("body :is(a, button, input, td, dd, h1):not(thead *)")]
            .filter(node => node.getBoundingClientRect().right > 360).map(node => node.outerHTML)"""
        assert page.evaluate(sticking_out) == [], address
        contrast, ground = page.evaluate(_LEAST_CONTRAST)
        assert contrast >= 4.5 and (ground < 0.5) == (scheme == "dark"), address

"""The pages in a real Chromium, on a desktop and a phone, while `collect` writes to the store.

The figures are worked out from the table in fortnight.py.
"""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from gpuledger.ingest.collecting import rounds
from gpuledger.ingest.files import Inputs
from gpuledger.ingest.importing import import_files
from gpuledger.now.results import Gpus, Node, Now
from gpuledger.records.batch import Batch
from gpuledger.service.app import make_app
from gpuledger.sources.live import Piece
from tests.commands import run, write
from tests.rigs import faulty_prometheus
from tests.rigs.rig import require
from tests.service import fortnight
from tests.service.browsing import UNREADABLE, crawl
from tests.service.cluster import HOSTILE, TOKENS, configure, table
from tests.service.fortnight import NODE, PROXY_SECRET, REASON, at
from tests.service.servers import serving

pytestmark = pytest.mark.xdist_group("browser")

SHOWN = HOSTILE.replace("\x1b", "\\x1b")
MARCH = "start=2026-03-01&through=2026-03-07"
DESKTOP = {"viewport": {"width": 1280, "height": 720}}
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "color_scheme": "dark"}
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return fortnight.make_fortnight(tmp_path_factory.mktemp("fortnight"))


@pytest.fixture(scope="module")
def dashboard(site):
    return make_app(site)


@pytest.fixture(scope="module")
def url(dashboard):
    with serving(dashboard) as address:
        yield address


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    require(chromium := shutil.which("chromium"), "chromium is not installed")
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"]
    # Chromium draws its own toolbar as web pages, even headless, which costs more than ours do.
    own_pages = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,WebUIReloadButton"
    flags.append(f"--disable-features={own_pages},RenderDocument,PaintHolding,HttpsUpgrades")
    env = os.environ | {"XDG_CONFIG_HOME": str(tmp_path_factory.mktemp("chromium"))}
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=flags, env=env) as launched,
    ):
        yield launched


@pytest.fixture(scope="module")
def tabs(browser, url):
    """A desktop's and a phone's, far from the cluster's zone, and what went wrong in them."""
    pages, faults = [], []
    for screen in (DESKTOP, PHONE):
        page = browser.new_page(base_url=url, timezone_id="Asia/Tokyo", **screen)
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        # A test that expects a refusal looks at its status.
        page.on("console", lambda said: "status of 40" in said.text or faults.append(said))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent))
        pages.append(page)
    return pages, faults


@pytest.fixture(scope="module")
def collector(site):
    """Each call starts a round, which reads an hour more."""
    with faulty_prometheus.serving(fortnight.idle_n1) as server, ThreadPoolExecutor(1) as pool:
        hours = count(1)
        yield lambda: pool.submit(fortnight.collect, site, server.url, next(hours))


@pytest.fixture
def calm_pages(tabs):
    """Both, as an admin's. They must log no error, open no dialog and ask no other server."""
    pages, faults = tabs
    sign_in(pages, "boss")
    yield pages
    seen, faults[:] = list(faults), []
    assert seen == []


@pytest.fixture
def pages(calm_pages, collector):
    """The same while a round writes, after which the server must work out every answer anew."""
    collecting = collector()
    yield calm_pages
    collected = collecting.result()
    assert (collected.error, collected.rows["samples"] > 0) == (None, True)


def sign_in(pages, name):
    for page in pages:
        page.set_extra_http_headers({"X-Forwarded-User": name, "X-Proxy-Secret": PROXY_SECRET})


def glance(page, address):
    """Open an overview without having the server work out its findings, which take longest."""
    page.route(re.compile(r"/findings"), lambda route: route.fulfill(status=204), times=1)
    page.goto(address)
    expect(page.locator("#first")).to_contain_text("The findings could not be loaded.")


def readable(page):
    assert page.evaluate(UNREADABLE) == [], page.url
    expect(page.locator("img")).to_have_count(0)


def row(page, section, name):
    """The cells of a table's row, as this screen shows them."""
    return page.locator(f"#{section} tr:visible", has_text=name).first.locator("td:not(.bar)")


def search(page, text):
    page.get_by_role("search").locator("[name=q]").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def offered(page, field, text):
    """What a field suggests once this is typed."""
    with page.expect_response(lambda reply: reply.url.endswith(f"&q={text}")) as answered:
        field.fill(text)
    values = [one["value"] for one in answered.value.json()]
    options = page.locator(f"#{field.get_attribute('list')} option")
    expect(options).to_have_count(len(values))
    return values


def test_a_director_gets_three_answers_and_the_months_side_by_side(pages):
    for page in pages:
        page.goto(f"./?{MARCH}")
        # 336 H100-hours at 0.4 are 10% of the hours, and $403.20 of $2,688.
        expect(page.locator("h1")).to_have_text("15.0% of the money did model math.")
        math, waste, change = page.locator(".answers > div").all()
        expect(math).to_contain_text("$403.20 of $2,688")
        expect(math).to_contain_text("The period before: 7.5%, $201.60.")
        expect(waste.get_by_role("link")).to_have_text("vision")
        expect(waste).to_contain_text("$504.00 sat idle in its jobs")
        expect(waste).to_contain_text("The period before: $756.00, 75%.")
        expect(change).to_contain_text("Yes, better")
        expect(page.locator("#periods thead:visible a")).to_have_text(["2026-02", "2026-03"])
        expect(row(page, "periods", "model math")).to_have_text(["7.5%", "15.0%"])
        expect(row(page, "periods", "recorded")).to_have_text(["25%", "23%"])
        expect(row(page, "ledger", "effective").last).to_have_text("15.0%")
        expect(page.locator("#first li").first).to_contain_text("render")
        readable(page)

        page.goto("./trends?by=day")
        expect(page.locator("h1")).to_have_text("2026-03-07 was about the same as 2026-03-06.")
        expect(row(page, "owners", "vision").last).to_have_text("$72.00")
        readable(page)
    expect(page.locator("body")).to_have_css("background-color", "rgb(12, 16, 22)")


def test_the_window_and_filters_outlast_a_job_and_a_statement(pages, url):
    for page in pages:
        page.goto(f"./bills?{MARCH}&team=vision")
        readable(page)
        page.locator("#jobs").get_by_role("link", name="4").first.click()
        expect(page.locator("h1")).to_contain_text("4")
        expect(page.locator(".eyebrow")).to_contain_text(
            "2026-03-01 to 2026-03-07, only where team"
        )
        readable(page)
        page.get_by_role("link", name="Jobs", exact=True).click()
        expect(page).to_have_url(f"{url}jobs?{MARCH}&team=vision")
        expect(page.locator("tbody th a")).to_have_text(["4 render", "9 second"])
        readable(page)


def test_a_day_is_named_and_chosen_in_the_clusters_zone(pages):
    day = "2026-03-03 to 2026-03-04 America/New_York (1 day)"
    for page in pages:
        glance(page, "./?by=day&week=2026-W10")
        expect(page.locator(".eyebrow")).to_contain_text("2026-03-02 to 2026-03-08")
        of_day = page.locator("#groups").get_by_role("link", name="2026-03-03")
        expect(of_day).to_have_attribute("href", "./?start=2026-03-03&through=2026-03-03")

        # 21:00 to 23:00 on 2 March, in New York.
        page.goto("./jobs?start=2026-03-03T02:00:00Z&end=2026-03-03T04:00:00Z")
        page.locator(".controls summary").first.click()
        for label in ("From", "Through"):
            expect(page.get_by_label(label, exact=True)).to_have_value("2026-03-02")
            page.get_by_label(label, exact=True).fill("2026-03-03")
        page.get_by_role("button", name="Show").click()
        expect(page.locator(".eyebrow")).to_have_text(day)


def test_one_box_finds_anything_in_any_case_and_filters_suggest(pages, url):
    for page in pages:
        page.goto("./search?q=sWEEP&back=last%3D7d")
        expect(page.locator("#arrays tbody a")).to_have_text(["7 Sweep"])
        expect(page.locator("#found tbody a")).to_have_text(["7_1 Sweep", "7_0 Sweep"])
        readable(page)
        assert offered(page, page.locator("[name=q]"), "VIS") == ["vision"]
        search(page, "9")
        expect(page.locator("h1")).to_have_text("2 jobs have had the id 9")
        page.get_by_role("link", name="9 first").click()
        expect(page.locator(".facts").first).to_contain_text("ada")
        expect(page.locator("#namesakes tbody a")).to_have_text(["9 second"])
        search(page, "CY")
        expect(page).to_have_url(f"{url}jobs?last=7d&user=cy")
        page.get_by_text("Add a filter").click()
        assert offered(page, page.get_by_label("node", exact=True), "H") == ["h1", "h2"]

    for text, found in {"NLP": "?team=nlp", "H2": "jobs?node=h2", "7": "jobs?job=7"}.items():
        headers = {"Authorization": f"Bearer {TOKENS['admin']}"}
        reply = page.request.get(f"./search?q={text}", headers=headers, max_redirects=0)
        assert reply.headers["location"] == f"./{found}"
    for who, users in {"lee": ["ada", "bo", "lee"], "ada": ["ada"]}.items():
        sign_in([page], who)
        page.goto("./search?q=render")
        expect(page.locator("h1")).to_contain_text("Nothing that you can see")
        assert offered(page, page.locator("[name=q]"), "vis") == []
        assert [one["value"] for one in page.goto("./suggest?key=user").json()] == users


def test_an_outage_has_its_times_and_reason_and_its_cell_opens(pages, url):
    outage = ["2026-03-03 09:00", "2026-03-03 15:30", "6 h 30 min", REASON]
    for page, press in zip(pages, ("click", "tap"), strict=True):
        page.goto("./nodes?start=2026-03-03&through=2026-03-03")
        expect(row(page, "outages", "n1")).to_have_text(outage)
        readable(page)
        cell = page.locator("svg[data-name=n1] g[data-step='10']")
        cell.hover()
        expect(page.locator(".tip")).to_contain_text(f"until2026-03-03 15:30reason{REASON}")
        getattr(cell, press)()
        hour = "start=2026-03-03T15:00:00Z&end=2026-03-03T16:00:00Z"
        expect(page).to_have_url(f"{url}jobs?start={hour[6:26]}&node=n1&{hour[27:]}")
        expect(row(page, "outages", "n1")).to_have_text(outage)


def test_a_job_has_each_gpu_once_and_hostile_names_stay_text(pages):
    for page in pages:
        page.goto("./job?id=2")
        expect(page.locator(".heat .name")).to_have_text(["a1 #0"])
        expect(page.locator("#gpus tbody th")).to_have_text(["a1 #0"])
        expect(row(page, "gpus", "a1").first).to_have_text("336.00")

    page.goto(f"./job?id={quote(HOSTILE)}")
    expect(page).to_have_title(re.compile(re.escape(f"Job {SHOWN}: {SHOWN}")))
    expect(page.locator(".heat .name")).to_have_text([f"{NODE} #0"])
    page.locator(".heat g").first.tap()
    expect(page.locator(".tip b")).to_have_text(f"{NODE} #0")
    readable(page)


def test_an_error_page_has_a_way_on(pages):
    cases = (
        ("jobs?start=2027-01-01&user=bo", 400, "Show all the records", "jobs?user=bo"),
        ("jobs?teem=nlp&user=bo", 400, "Leave out “teem”", "jobs?user=bo"),
        ("no-such-page/", 404, "Jobs", "jobs"),
        ("job?id=404&back=user%3Dbo", 404, "All jobs", "jobs?user=bo"),
    )
    for page, (address, status, way, there) in zip(cycle(pages), cases):
        assert page.goto(f"./{address}").status == status
        readable(page)
        expect(page.get_by_role("link", name=way, exact=True)).to_have_attribute(
            "href", f"./{there}"
        )


def test_tables_sort_and_download_and_the_keyboard_zooms(calm_pages, url):
    page, _ = calm_pages
    glance(page, "./")
    teams = page.locator("#groups")
    teams.get_by_role("button", name="GPU-hours").click()
    teams.get_by_role("button", name="GPU-hours").click()
    expect(teams.locator("tbody th")).to_have_text([SHOWN, "vision", "(no job)", "nlp"])
    rows = "async (link) => (await (await fetch(link.href)).text()).trim().split('\\n').length"
    assert teams.get_by_role("link", name="Download").evaluate(rows) == 1 + 4

    page.keyboard.press("/")
    expect(page.locator("[name=q]")).to_be_focused()
    page.locator(".timeline").press("ArrowRight")
    expect(page.locator(".tip")).to_contain_text("Sun 22 Feb 00:00 to 03:00")
    page.keyboard.press("Shift+ArrowRight")
    with page.expect_request(lambda sent: "start=" in sent.url) as zoomed:
        # With no content, the browser stays here.
        page.route(re.compile(r"/\?start="), lambda route: route.fulfill(status=204), times=1)
        page.keyboard.press("Enter")
    assert zoomed.value.url == f"{url}?start=2026-02-22T05:00:00Z&end=2026-02-22T11:00:00Z"

    page.goto("./nodes?month=2026-03")
    for key in ("ArrowRight", "ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        page.locator(".heat").press(key)
    expect(page).to_have_url(re.compile(r"/jobs\?node=h1&start=2026-03-01T"))
    expect(page.locator("tbody th a")).to_have_text(["1 pretrain"])


@pytest.mark.parametrize("screen", [0, 1], ids=["desktop", "phone"])
def test_a_finding_is_dismissed_with_its_reason_and_taken_back(pages, screen):
    page = pages[screen]
    page.goto("./findings?month=2026-02")
    readable(page)
    listed = page.locator("#findings li", has_text="onerror")
    listed.get_by_role("link", name="Dismiss").click()
    expect(page.locator(".lead")).to_contain_text(f"job {SHOWN}")
    page.get_by_label("Reason").fill("held <b>for</b> the launch")
    page.get_by_role("button", name="Dismiss").click()
    made = page.locator("li", has_text="held <b>for</b> the launch")
    expect(made).to_contain_text("Holding idle GPUs")
    readable(page)
    page.get_by_role("link", name="Back to the findings").click()
    expect(page.locator("#dismissed")).to_contain_text("held <b>for</b> the launch")
    expect(listed).to_have_count(0)
    page.locator("#dismissed").get_by_role("link", name="Dismissals").click()
    made.get_by_role("button", name="Take back").click()
    expect(made).to_have_count(0)
    page.get_by_role("link", name="Back to the findings").click()
    expect(listed).to_have_count(1)
    assert page.url.endswith("/findings?month=2026-02")


def test_the_page_now_keeps_itself_current_and_says_when_it_cannot(tabs, dashboard, monkeypatch):
    def cluster(free):
        node = Node(None, "n1", "H100", Gpus(held=8 - free, free=free), None)
        return lambda *_: Now(1_772_409_600_000, "UTC", "USD", [node], [], [])

    _, page = tabs[0]
    sign_in([page], "boss")
    monkeypatch.setattr(dashboard.state.live, "has_scheduler", True)
    monkeypatch.setattr(dashboard.state.live, "now", cluster(free=8))
    page.goto("./now?back=last%3D7d")
    expect(page.locator("h1")).to_have_text("8 of 8 GPUs are free.")
    expect(page.get_by_role("link", name="Bills")).to_have_attribute("href", "./bills?last=7d")
    readable(page)
    monkeypatch.setattr(dashboard.state.live, "now", cluster(free=2))
    look_again = "document.dispatchEvent(new Event('visibilitychange'))"
    page.evaluate(look_again)
    expect(page.locator("h1")).to_have_text("2 of 8 GPUs are free.")
    page.evaluate(f"window.fetch = () => Promise.reject(); {look_again}")
    expect(page.locator("#stale")).to_contain_text("out of date")


def test_a_users_front_page_is_about_their_own_jobs(calm_pages):
    sign_in(calm_pages, "ada")
    for page in calm_pages:
        page.goto("./")
        expect(page.locator("h1")).to_contain_text("Your 4 jobs held 678.00 GPU-hours ($2,022)")
        latest = page.locator("section").first.locator("tbody a")
        expect(latest).to_have_text(["1 pretrain", "9 first", "7_1 Sweep", "7_0 Sweep"])
        readable(page)


def test_no_kind_of_link_leads_nowhere(pages, monkeypatch):
    monkeypatch.setattr("gpuledger.service.cache.MOST_ANSWERS", 1000)  # none is worked out twice
    viewers = {"ada": r"vision|render|\bbo\b", "lee": "vision|render", "boss": ""}
    for page, (who, hidden) in zip(cycle(pages), viewers.items()):
        sign_in([page], who)
        page.goto("./search")
        paths = set()
        for address, reply in crawl(page, "./"):
            assert (reply["status"], reply["lost"]) == (200, []), (who, address)
            assert not (hidden and re.search(hidden, reply["text"])), (who, address)
            paths.add(address.partition("?")[0])
        assert paths >= {f"./{name}" for name in ("job", "nodes", "trends", "findings", "bills")}


def scheduler_with(job_id):
    """A live source of one more job."""
    start_ms = 1000 * at(0)
    job = {"source": "table", "cluster": "west", "job_id": job_id, "gpus": 1, "finished": True}
    rows = [job | {"start_ms": start_ms, "end_ms": start_ms + 60_000}]
    piece = Piece("a job", [Batch.of("attempts", rows)], {})
    return SimpleNamespace(name=job_id, cluster=None, collect=lambda *_: iter([piece]))


def test_a_store_of_jobs_alone(tabs):
    """It says what to connect; an id of two clusters offers both; attempts name their nodes."""
    config, rows = configure(".", dashboard={"open": True}), []
    for cluster, nodes, hour in (("east", "g[1-3]", 0), ("east", "g[1-2,4]", 2), ("west", "w", 0)):
        state = "COMPLETED" if hour or cluster == "west" else "NODE_FAIL"
        rows.append((cluster, 8, nodes, 3, at(0), at(hour), at(hour + 1), state))
    jobs = table("jobs.csv", "cluster,job_id,nodes,gpus,submit,start,end,state", rows)
    import_files(Inputs([jobs]), config)
    missing = "What to connect: a node listing, GPU telemetry, evidence of FLOPs, prices"
    with serving(make_app(config)) as address, ThreadPoolExecutor(1) as pool:
        for number, page in enumerate(tabs[0]):
            collecting = pool.submit(list, rounds([scheduler_with(f"new{number}")], config))
            page.goto(f"{address}job?id=8")
            page.locator("tr", has_text="east").get_by_role("link").click()
            expect(page.locator("td", has_text="in place of")).to_have_text("g4 in place of g3")
            expect(page.locator("#unconnected summary")).to_have_text(missing)
            page.locator("#unconnected summary").click()
            expect(page.get_by_text("gpuledger collect --prometheus URL")).to_be_visible()
            readable(page)
            ((collected,),) = collecting.result()
            assert (collected.error, collected.rows["attempts"]) == (None, 1)
        for address, reply in crawl(page, "./"):
            assert reply["status"] == 200, address
            assert (
                "<main" not in reply["text"]
                or "What to connect:" in reply["text"]
                or address == "./now"
            ), address


@pytest.mark.usefixtures("pages")
@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_two_dashboards_keep_their_visits_until_a_token_is_removed(browser, url, screen):
    Path("token").write_text("second-0123456789abcdef")
    second = make_app(
        configure(
            ".",
            dashboard={
                "tokens": [{"token": {"file": str(Path("token").absolute())}, "admin": True}]
            },
        )
    )
    Path("third").mkdir()
    third = make_app(configure("third"))
    with serving(second) as other, serving(third) as printed, browser.new_page(**screen) as page:
        for address, token in (
            (f"{url}search", TOKENS["admin"]),
            (other, Path("token").read_text()),
        ):
            page.goto(address)
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        page.goto(f"{printed}?token={third.state.gate.own_token}")
        expect(page).to_have_url(printed)
        page.reload()
        expect(page.locator("h1")).to_have_text("No records yet")
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")
        assert [page.goto(address).status for address in (f"{url}search", other)] == [200, 200]

        Path("token").write_text("renewed-0123456789abcdef-and-longer")
        assert [page.goto(address).status for address in (f"{url}search", other)] == [200, 401]


# Each with how its decision begins.
PLANS = {
    "buy --price 500k-700k --gpus 8 --on-demand 4": "Buy if use will be above",
    "buy --price 500k-700k --gpus 8 --on-demand 4 --reserved 3 --spot 2 --utilization 70%": "At 70",
    "ladder --knowledge 300pages --changes monthly --queries 100k/mo --rate 2.50": "Start with",
    "serve --model llama-3-8b --requests 20/s --input-tokens 1500 --output-tokens 300 "
    "--gpu h100=2": "Serve",
    "size --budget 1M --rate 2 --served 10T --api-price 3": "Train",
    "train --model llama-3-70b --gpus 1024 --gpu h100 --tokens 15T --rate 2": "Allow",
}


def test_the_commands_pages_open_with_their_answer_and_fit_the_screen(tabs, site):
    # At this rate the small cluster costs what a large one does.
    store = ("--store", site.store, "--timezone", "America/New_York", "--rate", 123_456.78)
    policy = write("policy.yaml", "{name: a policy with a long name, backfill: skip}")
    march = "--start", "2026-03-01", "--end", "2026-03-08"
    commands = {
        (
            "report",
            *store,
            *march,
            "--by",
            "user",
            "--compare",
            "2026-02-22..2026-03-01",
        ): "10.0% of",
        ("forecast", *store, "--on-demand", 200_000): "H100: buy no more",
        ("job", 4, *store): "",
        ("findings", *store, *march): "",
        ("bill", *store, *march): "",
        ("replay", *store, "--policy", policy): "",
        **{("plan", *plan.split()): decision for plan, decision in PLANS.items()},
    }
    for page in tabs[0]:
        page.goto("about:blank")
    for command, decision in commands.items():
        outcome = run(*command, "--format", "html")
        assert "<table" in outcome.out, outcome.err
        for page in tabs[0]:
            page.set_content(outcome.out)
            assert page.locator("h1").first.inner_text().startswith(decision), command
            assert page.evaluate(UNREADABLE) == [], command
        if command[0] == "report":  # model math rose from 67.2 GPU-hours to 134.4
            for change in ("+67", "+$8,296,296"):
                expect(page.locator("tr", has_text=change).first).to_contain_text("effective")

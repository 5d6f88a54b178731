"""Uses the console in Chromium, in the folder of its team: console.py SCENARIO URL BINARY. It fails by an assertion."""

import contextlib
import json
import pathlib
import re
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request

from playwright.sync_api import expect, sync_playwright

SCENARIO, URL, BINARY = sys.argv[1:]
HOSTILE = "</pre><script>document.title='x'</script><img src=x>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PAGES = ["/", "/runs", "/inbox", "/budgets", "/routing", "/try", "/activity"]
TEAM = pathlib.Path("team.yaml")

FAULTS = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  all('details').forEach((details) => (details.open = true));
  const paint = new OffscreenCanvas(1, 1).getContext('2d', {willReadFrequently: true});
  const light = (colour) => {
    paint.fillStyle = colour;
    paint.fillRect(0, 0, 1, 1);
    const parts = [...paint.getImageData(0, 0, 1, 1).data].map((part) => ((part / 255 + .055) / 1.055) ** 2.4);
    return .05 + .2126 * parts[0] + .7152 * parts[1] + .0722 * parts[2];
  };
  const ground = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === 'rgba(0, 0, 0, 0)' ? ground(node.parentElement) : colour;
  };
  const faults = [];
  for (const node of all('body *:not(svg *, option)')) {
    if (![...node.childNodes].some((child) => child.nodeName === '#text' && child.data.trim())) continue;
    const ratio = light(getComputedStyle(node).color) / light(ground(node));
    if (Math.max(ratio, 1 / ratio) < 4.5) faults.push(`faint: ${node.textContent}`);
  }
  const boxes = all('.node rect:first-of-type, .figures rect').map((box) => box.getBoundingClientRect());
  const overlap = (a, b) => b.left < a.right && a.left < b.right && b.top < a.bottom && a.top < b.bottom;
  if (all('.canvas').length === 1 && boxes.some((a, at) => boxes.slice(at + 1).some((b) => overlap(a, b))))
    faults.push('boxes overlap');
  if (all('.node text, .figures text').some((text) => text.getBoundingClientRect().height < 9)) faults.push('tiny');
  if (all('input:not([type=hidden]), select, textarea').some((field) => !field.labels.length)) faults.push('no label');
  if (all('h1').length !== 1) faults.push('no one heading');
  if (document.documentElement.scrollWidth > innerWidth) faults.push('too wide');
  if (all('main script, main img').length) faults.push('markup came through');
  return {faults, dark: light(ground(document.body)) < .3};
}"""


def handoff(*arguments):
    ended = subprocess.run([BINARY, *arguments], capture_output=True, text=True, check=False)
    assert ended.returncode != 2, ended.stderr
    return ended.stdout


def run(text, run_id, *flags, file="team.yaml"):
    handoff("run", file, text, "--run-id", run_id, "--owner", "acme", *flags)


def batch(texts, file="team.yaml"):
    pathlib.Path("inputs").write_text("".join(json.dumps(text) + "\n" for text in texts))
    handoff("batch", file, "inputs", "--owner", "globex")


def stored(run_id):
    return json.loads(handoff("show", run_id, "--json"))


def edit(old, new):
    TEAM.write_text(TEAM.read_text().replace(old, new))


@contextlib.contextmanager
def started(*command):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def visit(path, **look):
    """A page on which anything blocked, thrown or fetched from elsewhere fails the scenario."""
    page = browser.new_page(**look)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(URL) or faults.append(request.url))
    page.goto(URL + path)
    return page


def press(place, name):
    """A click on a decision that has just appeared is held back, so this uses the keyboard."""
    place.get_by_role("button", name=name, exact=True).press("Enter")


def act(page, place, name):
    press(place, name)
    expect(page.locator("#notice")).not_to_be_empty()


def leave_by(page, place, name):
    with page.expect_navigation():
        press(place, name)


def an_empty_store_and_a_missing_file_say_what_to_do():
    page = visit("/")
    expect(page.locator("#first-run")).to_contain_text("handoff init")
    check_looks(PAGES)
    run("tech: it broke", "r", "--max-calls", "2")
    expect(page.locator("#graph .figures")).to_have_count(2)

    page.goto(f"{URL}/runs/r")
    expect(page.locator("#why-not-here")).to_contain_text("handoff console FILE")
    page.get_by_role("link", name="Try it").click()
    expect(page.locator("#needs-file")).to_contain_text("handoff console handoff.yaml")


def the_overview_leads_to_runs_that_are_filtered_sorted_paged_and_live():
    batch([f"tech: case {number}" for number in range(50)])
    run("tech: cut short", "short", "--max-calls", "2")
    run("billing: refund", "refund")
    handoff("pools", "set", "customers", "--owner", "globex", "--cost", "0.02")

    page = visit("/")
    expect(page.locator("#totals a").first).to_contain_text("$0.0185")
    expect(page.locator("#endings .share")).to_have_text([re.compile(r"completed\s*50"), *[re.compile("1")] * 2])
    expect(page.locator("#fullest .share").first).to_contain_text(re.compile(r"customers for globex\s*90%"))
    assert any("52 runs" in bar.get_attribute("title") for bar in page.locator(".chart a").all())

    page.locator("#graph .figures", has_text="1 stop").click()
    expect(page).to_have_url(re.compile("from=tech&to=writer"))
    expect(page.locator("#run-count")).to_have_text("51 runs")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#list tbody tr")).to_have_count(1)

    page.get_by_role("link", name="Runs", exact=True).click()
    page.get_by_label("Owner").fill("acme")
    page.get_by_label("Sort by").select_option("Oldest")
    leave_by(page, page, "Filter")
    expect(page).to_have_url(f"{URL}/runs?owner=acme&sort=oldest")
    expect(page.locator("#list code")).to_have_text(["short", "refund"])

    search = page.get_by_label("Id, or part of one")
    search.fill("lat")
    run("tech: one more", "late")
    expect(page.locator("#list code")).to_have_text(["short", "refund", "late"])
    expect(search).to_be_focused()
    search.press("Enter")
    expect(page.locator("#list code")).to_have_text(["late"])


def a_served_run_grows_on_its_page_and_runs_are_cancelled_resumed_forked_and_corrected():
    page = visit("/runs")
    with started(BINARY, "serve", "team.yaml", "--listen", "0") as server:
        served = server.stderr.readline().split()[-1] + "/v1/chat/completions"

        def ask(text):
            body = json.dumps({"model": "team", "messages": [{"role": "user", "content": text}]})
            return started("curl", "-s", served, "-H", "content-type: application/json", "-d", body)

        with ask("waiter: go on"):
            page.get_by_role("link", name="waiter: go on").click()
            expect(page.locator(".node.at-work")).to_contain_text("waiter")
            page.locator("#visit-2").get_by_text("What it was shown").click()
            pathlib.Path("go").touch()
            expect(page.locator("#answer")).to_have_text("Written.")
            expect(page.locator(".node.lit")).to_have_count(3)
            expect(page.locator("#visit-2 .shown pre").first).to_be_visible()
            expect(page.locator("#visit-2")).to_contain_text("Chosen by triage")
            expect(page.locator("#facts")).to_contain_text("4 calls, 400 tokens in, 40 out, $0.00048")

        with ask("stuck: for ever"):
            page.goto(f"{URL}/runs?status=running")
            page.get_by_role("link", name="stuck: for ever").click()
            act(page, page, "Cancel the run")
            expect(page.locator("h1")).to_contain_text("stopped: cancelled")

    run("tech: it broke", "r", "--max-calls", "2", "--session", "s")
    page.goto(f"{URL}/runs/r")
    page.get_by_label("A higher cap").fill("2")
    press(page, "Resume")
    expect(page.get_by_role("alert")).to_contain_text("would stop the run again")
    page.get_by_label("A higher cap").fill("5")
    act(page, page, "Resume")
    expect(page.locator("#answer")).to_have_text("Written.")

    page.get_by_text("Mark the right route from triage").click()
    page.get_by_label("It should have gone to").select_option("billing")
    act(page, page, "Mark")
    expect(page.locator("#ending")).to_contain_text("triage should have chosen billing, says ana")
    expect(page.locator("#operations tbody tr")).to_contain_text(["correct to billing", "raised to 5 calls"])

    run("Thank you.", "second", "--session", "s")
    page.get_by_role("link", name="The conversation").click()
    expect(page.locator(".said")).to_have_text(["tech: it broke", "Written.", "Thank you.", "Written."])

    edit("say Written.", "say Rewritten.")
    page.goto(f"{URL}/runs/r")
    page.get_by_label("Fork from visit").select_option("3. writer")
    leave_by(page, page, "Fork")
    expect(page.locator("#left-answer, #right-answer")).to_have_text(["Written.", "Rewritten."])

    page.get_by_role("link", name="Activity").click()
    expect(page.locator("#operations b")).to_have_text(["fork", "correct", "resume", "cancel"])


def the_inbox_approves_edits_rejects_and_answers_and_two_people_get_one_decision():
    for name in ["plain", "edited", "rejected", "contested"]:
        run(f"billing: {name}", name)
    run("asker: help", "asked")
    page = visit("/inbox")
    expect(page.locator("#menu .count")).to_have_text("5")
    expect(page.locator("#case-plain")).to_contain_text(
        re.compile(r'triage handed off to billing.*"usd": 80', re.DOTALL)
    )

    def case(name):
        return page.locator(f"#case-{name}")

    case("asked").get_by_label("Answer").fill("The blue one.")
    page.wait_for_timeout(800)
    case("plain").get_by_role("button", name="Approve").click()
    expect(page.locator("#notice")).to_contain_text("The run goes on")
    page.mouse.move(0, 0)

    edited = case("edited")
    edited.get_by_text("Edit the arguments").click()
    edited.get_by_label("Arguments").fill('{"usd": 4000}')
    edited.get_by_text("Edit the arguments").click()
    expect(edited.get_by_label("Arguments")).to_have_value(re.compile('"usd": 80'))
    edited.get_by_text("Edit the arguments").click()
    edited.get_by_label("Arguments").fill('{"usd": "forty"}')
    press(edited, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("cannot take those arguments")
    expect(edited.get_by_label("Arguments")).to_have_value('{"usd": "forty"}')
    edited.get_by_label("Arguments").fill('{"usd": 40}')
    act(page, edited, "Approve")

    rejected = case("rejected")
    rejected.get_by_label("Reason").fill("Too much.")
    act(page, rejected, "Reject")

    expect(page.locator(".case")).to_have_count(2)
    case("contested").get_by_role("button", name="Reject").hover()
    page.wait_for_timeout(800)
    other = visit("/inbox")
    act(other, other.locator("#case-contested"), "Approve")
    expect(other.locator(".case")).to_have_count(1)
    page.wait_for_timeout(1500)
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("alert")).to_contain_text("already approved by ana")
    page.mouse.move(0, 0)

    # A click just as the list moves is held back, and what was typed stays.
    page.wait_for_function("""() => {
      if (document.getElementById('case-contested')) return false;
      const click = new MouseEvent('click', {bubbles: true, cancelable: true, detail: 1});
      document.querySelector('#case-asked button').dispatchEvent(click);
      return true;
    }""")
    expect(page.get_by_role("alert")).to_contain_text("has just changed")
    act(page, page, "Answer")
    expect(page.locator("#nothing-waits")).to_be_visible()

    for name, words in [
        ("plain", "Refunded 80"),
        ("edited", "Refunded 40"),
        ("rejected", "Too much."),
        ("asked", "blue"),
    ]:
        page.goto(f"{URL}/runs/{name}")
        expect(page.locator("#answer")).to_contain_text(words)
    assert "arguments" not in stored("plain")["approvals"][0]["decision"]
    page.goto(f"{URL}/runs/edited")
    expect(page.locator("#visit-2")).to_contain_text(re.compile('state {"refunded": ?"Refunded 40'))


def pools_are_capped_and_credited_and_spend_is_downloaded():
    page = visit("/budgets")

    def amount(name):
        return page.locator(".pool .facts div", has_text=name).locator("dd")

    with started(BINARY, "run", "team.yaml", "stuck: for ever", "--run-id", "r", "--owner", "acme"):
        expect(amount("Metered")).to_have_text("$0.000120")
        expect(amount("Held")).not_to_have_text("$0.00")
        handoff("cancel", "r")
    expect(amount("Held")).to_have_text("$0.00")
    expect(amount("Estimated")).not_to_have_text("$0.00")

    page.get_by_text("Change", exact=True).click()

    def change(button, **fields):
        form = page.locator(".pool form", has=page.get_by_role("button", name=button, exact=True))
        for label, text in fields.items():
            form.get_by_label(label).fill(text)
        act(page, form, button)

    change("Credit the estimates")
    expect(amount("Estimated")).to_have_text("$0.00")
    change("Set the cap", New="$2.50", Why="A larger plan.")
    expect(amount("Cap")).to_have_text("$2.50")
    change("Credit", Give="0.0001")
    expect(amount("Metered")).to_have_text("$0.0000200")
    change("Remove the stored cap")
    expect(amount("Cap")).to_have_text("$1.00")
    told = ["ana removed", "ana gave $0.0001", "A larger plan.", "of estimates back"]
    expect(page.locator("#changes tr")).to_contain_text(told)

    for by, name in [("owner", "acme"), ("model", "openai-chat:mock"), ("agent", "stuck")]:
        expect(page.locator(f"#by-{by}")).to_contain_text(name)
        with page.expect_download() as download:
            page.get_by_label(f"Spend by {by} as CSV").click()
        assert download.value.path().read_text() == handoff("runs", "cost", "--by", by, "--csv")


def a_learned_router_shows_what_it_saves():
    page = visit("/routing")
    expect(page.locator("#no-routers")).to_contain_text("handoff learn")
    run("billing: the first", "r")
    handoff("learn", "team.yaml", "cases.csv")
    batch([f"billing: case {number}" for number in range(50, 70)])
    handoff("correct", "r", "--to", "tech", "--by", "bo")

    (router,) = json.loads(handoff("routers", "--json"))["routers"]
    assert router["calls_saved"] > 0
    expect(page.locator(".router .tiles b").nth(0)).to_have_text(f"{100 * router['coverage']:.3g}%")
    expect(page.locator(".router .tiles b").nth(1)).to_have_text("100%")
    expect(page.locator(".router")).to_contain_text(f"{router['calls_saved']} calls in {router['requests']} requests")
    expect(page.locator("#corrections tbody tr")).to_contain_text(
        re.compile(r"the first.*triage → tech\s*bo", re.DOTALL)
    )
    check_looks(["/routing"])


def the_team_is_tried_while_its_file_is_edited():
    page = visit("/try")

    def say(text):
        page.get_by_label("Message").fill(text)
        with page.expect_navigation():
            page.get_by_label("Message").press("Enter")

    say("waiter: go on")
    expect(page.locator(".node.at-work")).to_contain_text("waiter")
    pathlib.Path("go").touch()
    expect(page.locator(".said.answer")).to_have_text("Written.")
    expect(page.locator(".node.lit")).to_have_count(3)

    page.get_by_label("Message").fill("Half typed")
    edit("then: writer}\n  asker", "then: writter}\n  asker")
    line = 1 + TEAM.read_text().split("writter")[0].count("\n")
    expect(page.locator("#problems")).to_contain_text(re.compile(f"Line {line}.*writter", re.DOTALL))
    edit("then: writter}", "then: editor}\n  editor: {instructions: say Edited.}")
    expect(page.locator(".node", has_text="editor")).to_be_visible()
    expect(page.locator("#problems.broken")).to_have_count(0)
    expect(page.get_by_label("Message")).to_have_value("Half typed")
    expect(page.get_by_label("Message")).to_be_focused()

    def anew(text):
        with page.expect_navigation():
            page.get_by_role("link", name="New conversation").click()
        say(text)

    anew("tech: it broke")
    expect(page.locator(".said.answer")).to_have_text("Edited.")
    anew("billing: refund")
    act(page, page, "Approve")
    expect(page.locator(".said.answer")).to_contain_text("Refunded 80")
    anew("stuck: for ever")
    expect(page.locator(".said.draft")).to_have_text("Half a")
    expect(page.get_by_role("button", name="Send")).to_be_disabled()
    act(page, page, "Stop")
    expect(page.locator(".turn .status")).to_have_text("stopped: cancelled")

    anew("billing: refund")
    expect(page.locator(".ask")).to_be_visible()
    edit("description: Errors.", "description: Outages.")
    act(page, page, "Approve")
    page.get_by_label("The team has changed").select_option("continue")
    act(page, page, "Resume")
    expect(page.locator(".said.answer")).to_contain_text("Refunded 80")


def a_viewer_only_reads_and_an_operator_needs_no_mouse_and_no_script():
    run("billing: refund", "r")

    def sign_in(page, token):
        page.get_by_label("Your token").fill(token)
        page.keyboard.press("Enter")

    page = visit("/inbox")
    sign_in(page, "not-anybodys-token")
    expect(page.get_by_role("alert")).to_contain_text("not one of the console's tokens")
    sign_in(page, "the-viewers-token")
    expect(page.locator("#case-r")).to_contain_text("wants to call refund")
    for path in [*PAGES, "/runs/r"]:
        page.goto(URL + path)
        expect(page.locator("main form[method=post]")).to_have_count(0)
    assert page.evaluate("fetch('/runs/r/cancel', {method: 'POST'}).then((response) => response.status)") == 403
    leave_by(page, page, "Sign out")
    expect(page.locator("h1")).to_have_text("Sign in")

    page = visit("/", java_script_enabled=False)
    sign_in(page, "the-operators-token")

    def tab_to(target):
        expect(target).to_be_attached()
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.and_(page.locator(":focus-visible")).count():
                with page.expect_navigation():
                    return page.keyboard.press("Enter")
        raise AssertionError(f"the keyboard never came to {target}")

    tab_to(page.locator("#graph a.traffic"))
    tab_to(page.get_by_role("link", name="billing: refund"))
    tab_to(page.get_by_role("button", name="Approve"))
    assert stored("r")["approvals"][0]["decision"]["by"] == "olga"


def a_run_links_to_its_trace():
    run("tech: it broke", "r")
    link = visit("/runs/r").get_by_role("link", name="The trace in Jaeger").get_attribute("href")
    for _ in range(100):
        with contextlib.suppress(urllib.error.HTTPError):
            urllib.request.urlopen(link.replace("/trace/", "/api/traces/"))
            break
        time.sleep(0.1)
    jaeger = browser.new_page()
    jaeger.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
    jaeger.goto(link)
    expect(jaeger.get_by_text("invoke_agent tech").first).to_be_visible()


def check_looks(paths):
    for scheme, width in [("light", 1360), ("dark", 1360), ("light", 360), ("dark", 900)]:
        page = visit(paths[0], color_scheme=scheme, viewport={"width": width, "height": 800})
        for path in paths:
            assert page.goto(URL + path).ok, path
            look = page.evaluate(FAULTS)
            assert look == {"faults": [], "dark": scheme == "dark"}, (path, scheme, width, look)
        page.close()


def every_page_is_legible_in_every_look():
    desks = [f"desk_{number}" for number in range(39)]
    agents = {desk: {"description": "A desk.", "instructions": "say Done."} for desk in desks}
    agents = {"hub": {"instructions": "pick", "handoffs": desks}, **agents}
    models = TEAM.read_text().split("pools:")[0].replace("name: team", "name: forty")
    pathlib.Path("forty.yaml").write_text(f"{models}agents: {json.dumps(agents)}")
    batch([f"{desk}: help" for desk in desks], "forty.yaml")
    run("desk_30: help", "wide", file="forty.yaml")
    run(f"billing: {HOSTILE} {'long' * 100}", "paused", "--session", HOSTILE, "--label", f"user={HOSTILE}")
    run("tech: cut short", "stopped", "--max-calls", "2", "--session", "s")
    handoff("correct", "stopped", "--to", "billing", "--reason", HOSTILE)
    handoff("pools", "set", "customers", "--owner", "acme", "--cost", "0.0005", "--reason", HOSTILE)

    expect(visit("/?topology=forty").locator("#graph .figures")).to_have_count(39)
    runs = ["/runs/wide", "/runs/paused", "/runs/stopped", "/runs/stopped/beside?other=wide"]
    check_looks([*PAGES, *runs, "/?topology=forty", "/session?session=s&owner=acme"])


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
    expect.set_options(timeout=30_000)
    faults = []
    globals()[SCENARIO]()
    assert not faults, faults

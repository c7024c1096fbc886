"""The console in Chromium, on a live rig of one camera, one screen and an IMU. The tests run in order."""

import http.server
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import urllib.error
import urllib.request
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
import yaml
from playwright.sync_api import expect

from gazerig_deploy.rigs import REFERENCE
from gazerig_protocol.runtime import Runtime
from support.labs import chromium, start_console, start_services
from support.rigs import eventually, live_rig

pytestmark = pytest.mark.alone

HOSTILE = "<img src=x onerror=alert(1)> `P01`"
INTRUSION = json.dumps({"command": "name_subject", "subject": "intruder"}).encode()
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def lab():
    document = yaml.safe_load(REFERENCE.read_text())
    document["cameras"] = [
        document["cameras"][1] | {"roi": {"offset_px": [384, 512], "size_px": [1280, 1024]}}
    ]
    document["screens"] = document["screens"][1:2]
    with tempfile.TemporaryDirectory(prefix="gazerig-test-") as name:
        Path(name, "rig.yaml").write_text(yaml.safe_dump(document))
        arguments = "--config", Path(name, "rig.yaml"), "--rate", 20, "--seed", 1
        with live_rig(Runtime(Path(name)), *arguments, daemon=False) as rig:
            console, address = start_console(rig)
            rig.start_daemon()
            yield SimpleNamespace(rig=rig, console=console, address=address, **start_services(rig))


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def page(lab, browser):
    page, faults = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith(lab.address) or faults.append(request.url))
    page.goto(lab.address)
    yield page
    assert not faults


def outcome(page, command, state="done"):
    """The log's line for a command, once it has ended."""
    line = page.locator(f"#log [data-command={command}]").first
    expect(line).to_have_attribute("data-state", state)
    return line.inner_text()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def status_of(address, body=None, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(address, body, headers), timeout=60) as response:
            return response.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def test_it_shows_the_eyes_with_their_detections_and_the_rigs_health(page):
    expect(page.locator("#alarms")).to_contain_text("All is well")
    expect(page.locator("#tile-rate")).to_contain_text("20.0")
    expect(page.locator("#tile-disk")).to_contain_text("keeping")
    expect(page.locator("#simulated")).to_be_visible()
    coloured = """(canvas) => {
        const { data } = canvas.getContext("2d").getImageData(0, 30, canvas.width, canvas.height - 30);
        return data.filter((red, at) => at % 4 == 0 && data[at + 2] > red + 80).length > 10;
    }"""
    for canvas in ("#screens", "#head", ".whole", ".close-up >> nth=0", ".close-up >> nth=1"):
        eventually(lambda canvas=canvas: page.locator(canvas).evaluate(coloured))


def test_a_technician_sets_up_the_subject_and_the_light(lab, page):
    page.get_by_label("Subject").fill(HOSTILE)
    press(page, "New subject")
    expect(page.locator("#subject-note")).to_have_text(HOSTILE)
    press(page, "Zero the head")
    expect(page.locator("#head-note")).to_have_text("Zeroed")
    page.locator("#exposure").fill("2200")
    page.keyboard.press("Enter")
    press(page, "LED 0")
    expect(page.get_by_label("LED 0")).to_have_attribute("aria-pressed", "false")
    settings = lab.rig.health().settings
    assert settings.exposure_us == pytest.approx(2200, abs=10) and settings.led_patterns == (
        tuple(range(1, 8)),
    )
    page.locator("#gain").fill("99")
    page.keyboard.press("Enter")
    expect(page.locator("#refusal")).to_contain_text("gain")
    expect(page.locator("#gain")).to_have_value("0")
    assert not page.locator("#log img").count()


def test_a_technician_calibrates_validates_records_and_opens_the_report(page):
    page.locator("#points").select_option("1")
    press(page, "Calibrate")
    assert "Mean error" in outcome(page, "run_calibration")
    expect(page.locator("#calibration-note")).to_have_text("In force")
    page.get_by_label("Frames to keep").select_option("none")
    press(page, "Start recording")
    expect(page.locator("#tally")).to_contain_text("Recording ·")
    press(page, "Validate")
    expect(page.locator("#tile-error")).to_contain_text("at the validation")
    press(page, "Stop recording")
    assert "0 lost" in outcome(page, "stop_recording")
    press(page, "Reports")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Quality").click()
    expect(opened.value.locator("body")).to_contain_text(f"Subject {HOSTILE}")
    assert opened.value.evaluate("document.images[0].decode().then(() => true)")
    opened.value.close()
    press(page, "Close")


def test_an_experiment_runs_pauses_outlives_a_reload_and_stops(page):
    page.get_by_label("Record", exact=True).uncheck()
    press(page, "Run")
    press(page, "Pause")
    expect(page.locator("#experiment-note")).to_have_text("Paused")
    page.reload()
    expect(page.get_by_role("button", name="Calibrate")).to_be_disabled()
    press(page, "Resume")
    expect(page.locator("#experiment-note")).to_have_text("Targets")
    page.locator("[data-command=abort]").first.click()
    expect(page.locator("#experiment-note")).to_have_text("Screens idle")


def test_the_acuity_test_asks_for_the_age_can_be_blanked_and_leaves_a_result(page):
    page.get_by_label("Experiment", exact=True).select_option("Infant acuity")
    press(page, "Run")
    expect(page.get_by_label("Age in months")).to_be_focused()
    page.keyboard.type("6")
    page.locator("#experiment-fields [name=frames]").select_option("none")
    press(page, "Run")
    press(page, "Blank")
    expect(page.locator("#experiment-note")).to_have_text("Blanked")
    page.locator("[data-command=abort]").first.click()
    assert "not a diagnosis" in outcome(page, "run_acuity")
    press(page, "Reports")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Acuity").click()
    expect(opened.value.locator("body")).to_contain_text(HOSTILE)
    opened.value.close()
    press(page, "Close")


def test_only_this_host_with_the_whole_address_gets_in(lab):
    site = urlsplit(lab.address)
    listening = [c.laddr for c in psutil.Process(lab.console.pid).net_connections() if c.status == "LISTEN"]
    assert listening == [("127.0.0.1", site.port)]
    assert status_of(lab.address + "view", b"{}") == 200
    for path in ("/", "/view", "/command", f"{site.path[:-2]}/command", "/%ff/command"):
        assert status_of(f"http://{site.netloc}{path}", INTRUSION) == 403
    assert status_of(lab.address + "command", INTRUSION, Origin="http://127.0.0.1:1") == 403
    assert status_of(lab.address + "command", INTRUSION, Host=f"rebound.test:{site.port}") == 403
    assert status_of(lab.address + "report?kind=quality&folder=/etc") == 404
    assert status_of(lab.address + "page/..%2Fguard.py") in (403, 404)
    assert lab.rig.health().subject != "intruder"


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"\xff", 409), (b"[" * 50_000, 409), (b'{"command": "inject"}', 409), (b"0" * 100_000, 413)],
    ids=["binary", "nested", "unknown", "huge"],
)
def test_a_bad_command_is_refused(lab, body, status):
    assert status_of(lab.address + "command", body) == status


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can play another user")
@pytest.mark.parametrize(("family", "host"), [("AF_INET", "127.0.0.1"), ("AF_INET6", "::ffff:127.0.0.1")])
def test_another_user_is_refused_even_with_the_address(lab, family, host):
    site = urlsplit(lab.address)
    head = f"POST {site.path}command HTTP/1.1\r\nHost: {site.netloc}\r\nContent-Length: {len(INTRUSION)}"
    request = f"{head}\r\n\r\n".encode() + INTRUSION
    script = f"""if True:
        import os, socket, encodings.idna
        os.setuid(4001)
        for wait in (False, True):  # The kernel forgets who held a connection that was closed.
            with socket.socket(socket.{family}) as link:
                link.connect(({host!r}, {site.port}))
                link.sendall({request!r})
                print(link.recv(12).decode() if wait else "", end="")
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "HTTP/1.1 403"
    assert lab.rig.health().subject != "intruder"


def test_another_page_can_neither_see_nor_command_even_with_the_address(lab, browser):
    class Blank(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    attempts = """async (address) => {
        const body = JSON.stringify({ command: "name_subject", subject: "intruder" });
        await fetch(address + "command", { method: "POST", body, mode: "no-cors" }).catch(() => {});
        const frame = document.body.appendChild(document.createElement("iframe"));
        frame.src = address;
        await new Promise((loaded) => (frame.onload = loaded));
        return fetch(address + "view", { method: "POST" }).then(() => "seen", () => "refused");
    }"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server, browser.new_page() as other:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        other.goto(f"http://127.0.0.1:{server.server_port}/")
        assert other.evaluate(attempts, lab.address) == "refused"
        assert not other.frames[1].locator("#tally").count()
        server.shutdown()
    assert lab.rig.health().subject != "intruder"


def test_a_missing_camera_and_a_dead_recorder_are_unmissable_here_and_in_a_terminal(lab, page):
    page.get_by_label("Frames to keep").select_option("none")
    press(page, "Start recording")
    expect(page.locator("#tally")).to_contain_text("Recording ·")
    lab.recorder.kill()
    lab.rig.inject("unplug", "camera:middle", 3600)
    faults = page.locator("#alarms [data-level=fault]")
    for text in ("The recorder process has died", "The recording ended", "The middle camera is offline"):
        expect(faults.filter(has_text=text)).to_be_in_viewport()
    expect(page.locator(".veil")).to_have_text("Offline")
    expect(page.locator("#tally")).to_have_text("Not recording")
    assert page.title().startswith("⚠")
    status = lab.rig.run("gazerig", "status", "--json")
    told = [alarm["what"] for alarm in json.loads(status.stdout)["alarms"]]
    assert status.returncode == 1 and {"The recorder process has died", "The middle camera is offline"} <= {
        *told
    }


def test_a_page_that_hears_nothing_says_so_and_recovers(lab, page):
    lab.console.send_signal(signal.SIGSTOP)
    expect(page.locator("#alarms")).to_contain_text("No contact")
    expect(page.locator("aside")).to_have_attribute("inert", "")
    lab.console.send_signal(signal.SIGCONT)
    expect(page.locator("#alarms")).to_contain_text("offline")
    lab.console.terminate()
    assert lab.console.wait(30) == 0

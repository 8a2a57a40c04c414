import json
import os
import shutil
import subprocess

import pytest
from processes import wait_for

BROWSER_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
    "--window-size=1100,900",
]


class Browser:
    """Chromium, driven over its DevTools pipe."""

    def __init__(self, process):
        self.process, self.events, self.session, self.sent = process, [], {}, 0
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def receive(self):
        message = bytearray()
        while (byte := self.process.stdout.read(1)) not in (b"\0", b""):
            message += byte
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self.sent += 1
        message = {"id": self.sent, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (answer := self.receive()).get("id") != self.sent:
            pass
        return answer["result"]

    def open(self, page):
        self.events.clear()
        self.call("Page.navigate", url=page if isinstance(page, str) else page.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(e => e.textContent.trim())")

    def rows(self, table):
        cells = "[...row.cells].map(cell => cell.textContent.trim())"
        return self.evaluate(f"[...document.querySelectorAll('{table} tbody tr')].map(row => {cells})")

    def place(self, selector, text=""):
        """The middle of the first element with this text that the mouse can reach, or None."""
        return self.evaluate(
            f"[...document.querySelectorAll({selector!r})].filter(e => e.textContent.includes({text!r})).map(e => {{"
            "const box = e.getClientRects()[0]; if (!box) return null;"
            "const [x, y] = [box.left + box.width / 2, box.top + box.height / 2];"
            "return e.contains(document.elementFromPoint(x, y)) ? [x, y] : null }).find(Boolean)"
        )

    def click(self, selector, text=""):
        """With the mouse, once the element is there."""
        self.click_at(*wait_for(lambda: self.place(selector, text), f"{selector} {text}"))

    def click_at(self, x, y):
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def frame(self):
        """The session of the page's sandboxed frame, or None while it has none."""
        for target in self.call("Target.getTargets")["targetInfos"]:
            if target["type"] == "iframe" and target["url"].startswith("blob:"):
                return self.call("Target.attachToTarget", targetId=target["targetId"], flatten=True)
        return None

    def back(self):
        history = self.call("Page.getNavigationHistory")
        self.call("Page.navigateToHistoryEntry", entryId=history["entries"][history["currentIndex"] - 1]["id"])

    def clipped_tables(self):
        """The first cell of each table that sticks out of a phone's screen, or out of a sheet of paper."""
        self.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        clipped = []
        for media, width in (("screen", 375), ("print", 680)):
            self.call("Emulation.setEmulatedMedia", media=media)
            self.call("Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False)
            clipped += self.evaluate(
                "[...document.querySelectorAll('table')]"
                ".filter(table => table.getBoundingClientRect().right > innerWidth)"
                ".map(table => table.rows[0].textContent)"
            )
        self.call("Emulation.setEmulatedMedia", media="")
        self.call("Emulation.clearDeviceMetricsOverride")
        return clipped

    def mouse(self, kind, plot, place, clicks=1):
        """At a place on a map's canvas, given as JavaScript."""
        x, y = self.evaluate(
            f"{{ const plot = plots[{plot}]; plot.canvas.scrollIntoView({{block: 'center'}});"
            f"const box = plot.canvas.getBoundingClientRect(), [x, y] = {place}; [box.left + x, box.top + y] }}"
        )
        button = "none" if kind == "mouseMoved" else "left"
        self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button=button, clickCount=clicks)


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    flags = [*BROWSER_FLAGS, f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Browser(process)
        process.terminate()

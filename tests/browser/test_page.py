"""The review page of a real night, in Chromium."""

import json
import os
import shutil
import stat

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.keys import Keys

from tests.support import toys
from tests.support.keys import made_up
from tests.support.mornings import make_repo, night

MARKUP = "</pre><script>document.title=1</script><img src=x>{{7*7}}"


@pytest.fixture
def browser(tmp_path):
    options = webdriver.ChromeOptions()
    for flag in ("headless", "disable-gpu", "disable-background-networking", f"user-data-dir={tmp_path}"):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as driver:
        yield driver


def test_the_page_shows_users_text_as_text_on_a_phone_in_the_dark_and_by_keyboard(root, browser):
    root.env["PATH"] = f"{toys.build(root.base / 'toy')}:{root.env['PATH']}"
    make_repo(root)
    secret = made_up(32)
    env_file = root.write("../keys.env", f"SERVICE_TOKEN={secret}\n")
    night(
        root,
        f'env_file = ["{env_file}"]',
        huge="seq 300000 >numbers; echo small >small; head -c 3000 /dev/urandom >binary",
        asks={"command": ["toy", f"echo '{MARKUP}' | tee '<b>.txt'; echo $SERVICE_TOKEN | tee -a a; echo Tabs?"]},
        checked={"sh": "echo x >x", "verify": "echo all is well"},
    )
    page = root.base / "night.html"
    root.cli("report", "--html", page, check=True)
    assert secret not in page.read_text()
    assert (page.stat().st_size < 4_000_000, stat.S_IMODE(page.stat().st_mode)) == (True, 0o600)

    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get(page.as_uri())
    ask = browser.execute_script
    assert browser.title == "Batch night: 3 tasks, 1 needs attention"
    assert ask("return document.querySelector('article h3').innerText").startswith("asks")
    assert ask("return document.querySelectorAll('script, img, pre b, h4 b').length") == 0
    assert ask("return document.querySelectorAll('.bar.succeeded').length") == 3

    webdriver.ActionChains(browser).send_keys(Keys.TAB, Keys.TAB, Keys.ENTER).perform()
    assert ask("return document.activeElement.innerText") == "Diff"
    assert f"+{MARKUP}" in ask("return [...document.querySelectorAll('details[open] .gi')].map(e => e.innerText)")

    ask("document.querySelectorAll('details').forEach(each => each.open = true)")
    text = ask("return document.body.innerText")
    assert [
        each for each in ("all is well", "+small", "a binary file", "+300000", "The rest is") if each not in text
    ] == []
    assert ask("return document.documentElement.scrollWidth") <= phone["width"]

    light = ask("return getComputedStyle(document.body).color")
    dark = {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", dark)
    assert ask("return getComputedStyle(document.body).color") != light


def test_the_page_has_the_work_of_a_task_whose_changes_could_not_be_counted(root):
    make_repo(root)
    root.run("echo $((6 * 7))nd >new; false", "--worktree", "--batch", "night")
    summary = root.summary()
    os.unlink(summary["diff"])
    root.write(root.root / "job" / summary["id"] / "summary.json", json.dumps(summary | {"changed_paths": None}))
    root.cli("report", "--html", root.base / "night.html", check=True)
    assert "+42nd" in (root.base / "night.html").read_text()


def test_the_page_says_why_a_task_has_no_diff(root):
    root.run("touch new", "--batch", "night")
    root.cli("report", "--html", root.base / "night.html", check=True)
    assert "it did not run in a git checkout" in (root.base / "night.html").read_text()

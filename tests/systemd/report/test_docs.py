"""The guides say what the product does."""

import re

from tests.harness import CHECKOUT, journal, wait_for

GUIDE = (CHECKOUT / "docs/postmortem.md").read_text()

# For each recipe, by the start of its comment: what it must show, and what it must not.
EXPECTED = {
    "The whole story": (["row 1", "systemd[", "Ending {id}", "Finished {id}"], "{other}"),
    "All that was logged": (["Started {id}", "row 1", "Finished {id}"], "{other}"),
    "Only its output": (["row 1\n", "oops\n"], "Started"),
    "Why it was ended": (["Ending {id} as stalled: idle 2s"], "Finished"),
    "Its summary": (['"outcome": "stalled"', '"snapshot": {{'], "{other}"),
    "Every run that hung": (["Finished {id}: stalled"], "{other}"),
    "Every start of a name": (["Started {id}", "Started {other}"], "Finished"),
    "Every refusal": (["Refused import"], "Finished"),
}


def test_every_journalctl_recipe(systemd):
    systemd.run("true", name="import")
    other = systemd.summary("import")["id"]
    systemd.run("echo row $((1)); echo oops >&2; sleep 99", "--idle", 2, name="import")
    run_id = systemd.summary("import")["id"]
    systemd.run("true", "--preflight", "false", name="import")
    wait_for(lambda: journal("HERMES_NAME=import", "HERMES_REFUSAL=invalid", f"_UID={systemd.account.pw_uid}"))

    recipes = re.findall(r"(?m)^# (.*)\n(journalctl .*)$", GUIDE)
    assert len(recipes) == len(EXPECTED) == GUIDE.count("\njournalctl ")
    for (comment, command), (start, (shown, hidden)) in zip(recipes, EXPECTED.items(), strict=True):
        assert comment.startswith(start)
        if "Add --user" in comment and systemd.mode == "user":
            command += " --user"
        text = systemd.call("bash", "-o", "pipefail", "-c", command, env={"ID": run_id}, check=True).stdout
        assert [part for part in shown if part.format(id=run_id, other=other) not in text] == [], command
        assert hidden.format(other=other) not in text, command

"""Secrets on their way to the journal and the summary, and back into a run that is repeated."""

import json

from tests.harness import journal, wait_for

SECRET = "sk-live-1234567890abcdef"


def test_a_coloured_secret_and_a_password_in_a_url_stay_out_of_the_journal_and_the_summary(root):
    root.write("conf", f"key = {SECRET}\n")
    script = "grep --color=always sk- conf; echo https://bob:hunter222@example.invalid/x | tr : '\\n'; exit 1"
    assert root.run(script, env={"API_KEYID": SECRET}).returncode == 1
    run = f"HERMES_RUN={root.summary()['id']}"
    wait_for(lambda: journal(run, "HERMES_OUTCOME=failed"))
    told = json.dumps([journal(run), root.summary()])
    assert "key = [masked:API_KEYID]" in told
    assert SECRET[3:] not in told
    assert "hunter222" not in told
    assert "hunter222" in root.cli("rerun", "job").stdout


def test_a_password_that_is_a_common_word_leaves_rerun_and_saved_jobs_usable(root):
    env = {"DATABASE_URL": "postgres://postgres:postgres@localhost/app"}
    root.run("echo psql -U postgres", env=env)
    root.run("echo psql -U postgres", "--save-job", "job.toml", env=env)
    for today in (env, {"DATABASE_URL": "postgres://postgres:rotated-1@localhost/app"}, {}):
        assert root.cli("rerun", "job", env=today).stdout == "psql -U postgres\n"
        assert root.cli("run", "--job", "job.toml", env=today).stdout == "psql -U postgres\n"


def test_debug_lines_say_what_was_decided_and_hold_no_secret(root):
    root.write("env", f"API_KEY={SECRET}\n")
    result = root.run(f"true {SECRET}", "--debug", "--env-file", "env")
    assert "debug: " in result.stderr
    assert "systemd backend" in result.stderr
    run = f"HERMES_RUN={root.summary()['id']}"
    lines = wait_for(lambda: journal(run, "PRIORITY=7"))
    assert SECRET not in result.stderr + json.dumps(lines)
    assert "debug: " in root.run("true", env={"HERMES_UNITS_DEBUG": "1"}).stderr
    assert "debug: " not in root.run("true").stderr

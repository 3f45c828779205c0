"""What a release stored opens whole. tests/formats/N is a work root as format N wrote it; never edit one."""

import json
import shutil

import pytest

from tests.harness import CHECKOUT


@pytest.mark.parametrize("stored", sorted((CHECKOUT / "tests/formats").iterdir()), ids=lambda path: path.name)
def test_an_old_work_root_and_job_still_work(root, stored):
    shutil.copytree(stored, root.root, symlinks=True)
    root.root.chmod(0o700)
    summary = json.loads((stored / "stuck/summary.json").read_text())
    assert root.json("show", "stuck").items() >= summary.items()
    assert [run["id"] for run in root.json("list", "--batch", "night")["runs"]] == [summary["id"]]
    assert (root.cli("wait", "stuck").returncode, root.cli("logs", "stuck").stdout) == (124, "up\n")
    assert "hello.txt" in root.cli("postmortem", "stuck").stdout
    assert "repo directory not found: /srv/app" in root.cli("rerun", "stuck").stderr
    assert [line["reason"] for line in root.audit()] == ["stall", "refused"]
    assert root.cli("run", "--job", stored / "job.toml", env={"GREETING": "hello"}).stdout == "hello\n"

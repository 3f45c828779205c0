"""The short part, which CI runs: a batch, a real agent, and a job whose step is killed while the store is down."""

from tests.cluster.hosts import NODE_KEY, NODES, STORE
from tests.harness import wait_for
from tests.hermes.scripted_model import say, script, shell

LFS_FILE = "cd $(git rev-parse --git-common-dir); mkdir -p lfs/objects/4d/7a; echo large >lfs/objects/4d/7a/4d7a21"


def test_a_batch_runs_once_on_the_nodes_and_its_work_comes_home(cluster, alice):
    secret, own_key = "sk-only-the-submitter-knows-this", "sk-the-submitters-own-key"
    tasks = {
        "writes": (f"echo $WHERE {own_key}; echo new >lib/new", {}),
        "fails": (f"echo half >half; {LFS_FILE}; exit 3", {}),
        "follows": ("true", {"after": [alice.name("writes")]}),
        "never": ("true", {"after": [alice.name("fails")]}),
        "stalls": ("echo draft >draft; sleep 300", {"idle": 3}),
    }
    alice.env += [f"MY_API_KEY={secret}", f"NODE_API_KEY={own_key}"]
    alice.submit_job(tasks, "--env", "NODE_API_KEY")
    runs = alice.wait_for_batch()

    outcomes = {name: run["outcome"] for name, run in runs.items()}
    assert outcomes == dict(zip(tasks, ("succeeded", "failed", "succeeded", "not-started", "stalled"), strict=True))
    assert sorted(alice.starts()) == ["fails", "follows", "stalls", "writes"]
    assert {name: node for _, name, _, node in alice.notes()} == {name: runs[name]["host"] for name in alice.starts()}
    written = runs["writes"]
    assert alice.git("branch", "--list", "hermes/*") == f"hermes/{written['id']}"
    assert alice.git("log", "-1", "--format=%an %ce %P", f"hermes/{written['id']}").split() == [
        *("Submitter", "submitter@example.org", alice.git("rev-parse", "main"))
    ]
    assert alice.git("show", f"refs/hermes/work/{runs['fails']['id']}:half") == "half"
    assert [name for name, run in runs.items() if "no LFS files" in " ".join(run["warnings"])] == ["fails"]
    assert "+draft" in alice.cli("diff", runs["stalls"]["id"]).stdout
    assert alice.cli("logs", written["id"]).stdout.startswith(f"{written['host']} {'*' * len(NODE_KEY)}\n")
    assert f"on {written['host']}" in alice.cli("report", "--batch", alice.tag).stdout
    stored = cluster.ctl.sh(f"git -C {STORE} cat-file --batch-all-objects --batch", user="alice")
    slurms = cluster.ctl.sh("find /var/lib/slurm -type f -exec cat {} +")
    assert ("lib/new" in stored, "hermes-units node job" in slurms) == (True, True)
    assert [word for word in (secret, own_key, NODE_KEY, "MY_API_KEY") if word in stored + slurms] == []


def test_a_real_agent_is_continued_on_the_node_that_has_its_session(alice, hermes):
    alice.ctl.write(f"{alice.repo}.md", script(shell("echo one >first"), say("First is done.")), user="alice")
    first = alice.json("chat", "--cluster", "--brief", f"{alice.repo}.md", "--name", alice.name("agent"))
    assert (first["outcome"], first["agent"]["answer"]) == ("succeeded", "First is done.")

    second = alice.json("continue", first["id"], "--message", script(shell("cat first >second"), say("Both.")))
    assert (second["outcome"], second["attempt"], second["host"]) == ("succeeded", 2, first["host"])
    assert second["agent"]["session_id"] == first["agent"]["session_id"]
    assert alice.git("show", f"hermes/{first['id']}:second") == "one"
    said = alice.cli("transcript", second["id"]).stdout
    assert said.index("First is done.") < said.index("cat first >second")


def test_a_killed_step_ends_its_run_and_the_result_waits_for_the_store(cluster, alice):
    run = alice.running(alice.submit("killed", f"echo work >kept; {alice.gate()}"))
    alice.until(run["id"], lambda _: "item 1" in alice.cli("logs", run["id"]).stdout)
    status = alice.json("status")
    assert (status["on_cluster"], "running" in status["recent"]["outcomes"]) == (1, False)
    with cluster.store_down():
        cluster.ctl.call("scancel", "--batch", "--signal=KILL", run["cluster"]["job"])
        wait_for(lambda: not any(map(alice.workers_on, NODES)), "the worker's end")
        wait_for(lambda: "will be sent later" in cluster.journal(run["host"], run["id"]), "a failed push")
    ended = alice.until(run["id"], lambda summary: summary["outcome"] not in ("running", "unknown"))
    assert (ended["outcome"], "was killed" in ended["reason"]) == ("stopped", True)
    assert alice.git("show", f"{ended['cluster']['work']}:kept") == "work"

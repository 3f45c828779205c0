"""Runs on a node, as alice: a scripted model on its loopback, and a fresh Hermes home that uses it."""

import threading
from pathlib import Path

import yaml

from tests.hermes.homes import offline_config
from tests.hermes.scripted_model import ScriptedModel

with ScriptedModel() as model:
    home = Path.home()
    for folder in (".hermes", ".local/bin"):
        (home / folder).mkdir(parents=True, exist_ok=True)
    (home / ".hermes/config.yaml").write_text(yaml.safe_dump(offline_config(model.url)))
    (home / ".local/bin/hermes").unlink(missing_ok=True)
    (home / ".local/bin/hermes").symlink_to("/opt/hermes/bin/hermes")
    threading.Event().wait()

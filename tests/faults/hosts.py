"""A harness host that can be taken up again after a reboot."""

import os

from tests.harness import Host


def host_at(base, mode, bin_dir):
    base.mkdir(parents=True, exist_ok=True)
    repo, aside = base / "repo", base / "repo.aside"
    if existed := repo.exists():
        repo.rename(aside)
    host = Host(mode, base, bin_dir)
    if existed:
        os.replace(aside, repo)
    return host

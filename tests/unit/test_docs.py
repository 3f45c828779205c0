"""The manual keeps up with the product."""

import re

from hermes_units.cli.main import COMMANDS
from hermes_units.core.outcomes import Outcome
from hermes_units.core.settings import DECLARED
from hermes_units.core.summary import Summary
from hermes_units.store import run_log
from tests.harness import CHECKOUT


def test_the_reference_has_every_command_setting_outcome_field_and_message():
    words = set(re.findall(r"`([\w-]+)", (CHECKOUT / "docs/reference.md").read_text()))
    flags = [setting.flag for setting in DECLARED.values() if setting.metavar is not None]
    messages = [run_log.START, run_log.VERDICT, run_log.FINISH, run_log.REFUSAL, run_log.HOLD]
    assert {*COMMANDS, *DECLARED, *flags, *Outcome, *Summary.__annotations__, *messages} <= words


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    pages = [CHECKOUT / "README.md", *(CHECKOUT / "docs").glob("*.md")]
    for page in pages:
        for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text())
                assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
    assert [page.name for page in pages[1:] if f"(docs/{page.name})" not in pages[0].read_text()] == []

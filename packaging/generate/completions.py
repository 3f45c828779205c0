"""Writes click's completion scripts to where each shell looks for them: `completions.py SHARE_DIR`."""

import sys
from pathlib import Path

from click.shell_completion import BashComplete, FishComplete, ZshComplete

from hermes_units.cli.main import cli

PLACES = {
    BashComplete: "bash-completion/completions/{}",
    ZshComplete: "zsh/vendor-completions/_{}",
    FishComplete: "fish/vendor_completions.d/{}.fish",
}

if __name__ == "__main__":
    for program in ("hermes-units", "hermes-worker-run"):
        for shell, place in PLACES.items():
            # The script only calls the program back, so it is the same for any command.
            completer = shell(cli, {}, program, f"_{program.replace('-', '_').upper()}_COMPLETE")
            script = completer.source()
            if shell is ZshComplete and "loadautofunc" not in script:
                # Before click 8.1.4 the autoloaded script only defines its function, and the first Tab is lost.
                script += f'{completer.func_name} "$@"\n'
            path = Path(sys.argv[1], place.format(program))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(script)

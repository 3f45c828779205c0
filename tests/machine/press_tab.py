"""Runs in a container: `press_tab.py SHELL TEXT` types TEXT and one Tab, and prints the words that the line became."""

import sys

import pexpect

SHELLS = {
    "bash": ("bash --norc -i", ". /usr/share/bash-completion/bash_completion"),
    "zsh": ("zsh -f -i", "autoload -U compinit; compinit -u -D; bindkey -e"),
    "fish": ("fish -i", "set fish_autosuggestion_enabled 0"),
}

command, setup = SHELLS[sys.argv[1]]
shell = pexpect.spawn(f"env TERM=xterm {command}", encoding="utf-8", timeout=90, dimensions=(24, 300))
shell.sendline(f"{setup}; printf '%s%s\\n' REA DY")
shell.expect("READY")
shell.send("#")
shell.expect("#")  # The line editor has the terminal.
# Backspace, the text, Tab; then Ctrl-A, to turn the line into the arguments of a printf.
shell.send(f"\x7f{sys.argv[2]}\t\x01printf '<%s>' \x05 END\r")
shell.expect(r"(<[^<>%]*>)+<END>")
print(*shell.after[1:-1].split("><")[:-1])
shell.close(force=True)

"""Checkouts that git cannot read or that are large, and writes that change nothing."""

from scenarios.common import COMMIT, forever, healthy, steps, stuck

_START = f"echo start > notes.txt; {COMMIT}"
_SUBMODULE = f"""git init -q $OUT/lib; (cd $OUT/lib; {_START})
git -c protocol.file.allow=always submodule add $OUT/lib lib; {_START}"""


def _edits(path: str = "notes.txt") -> str:
    return steps(f'echo "finding $i" >> {path}')


SCENARIOS = [
    healthy("edits after breaking the index", f"echo junk > .git/index; {_edits()}", _START),
    healthy("edits after deleting .git", f"rm -rf .git; {_edits()}", _START),
    healthy("edits beside a broken .gitmodules", f"echo '<<<<<<< HEAD' >> .gitmodules; {_edits()}", _SUBMODULE),
    healthy(
        "edits in a submodule that git is told to ignore",
        _edits("lib/notes.txt"),
        _SUBMODULE,
        f"git config -f .gitmodules submodule.lib.ignore dirty; {COMMIT}",
    ),
    healthy(
        "edits among 100,000 untracked files",
        _edits(),
        _START,
        "for d in $(seq 100); do mkdir $d; (cd $d; seq 1000 | xargs touch); done",
    ),
    stuck("writes the same bytes again", forever("echo 'state: blocked' > notes.txt"), _START),
    stuck("copies the same file again", forever("cp $OUT/settings.ini ."), "seq 200 > $OUT/settings.ini"),
]

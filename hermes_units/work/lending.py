"""Switches a worktree to its private repository for an attempt, and back to the user's with all that was done."""

import logging
import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from hermes_units.system import files
from hermes_units.system.git import Git, GitError, join_lines
from hermes_units.work import history, private_repo
from hermes_units.work.private_repo import Given, Left, PrivateRepo
from hermes_units.work.worktree import OUR_IDENTITY, Lending, Worktree

log = logging.getLogger(__name__)

# What git keeps for each worktree beside HEAD: the index, the reflog, and a merge or rebase that is under way.
_STATE = (
    *("index", "logs/HEAD", "info/sparse-checkout", "ORIG_HEAD", "MERGE_HEAD", "MERGE_MODE", "MERGE_MSG"),
    *("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "rebase-merge", "rebase-apply", "sequencer"),
)
# These hold no work: what was fetched, git's own bookkeeping, and ours for a run that was started inside this one.
_NOT_WORK = ("refs/remotes/", "refs/prefetch/", "refs/bisect/", "refs/rewritten/", "refs/hermes/runs/", "refs/stash")


def describe(worktree: Worktree, user: Git, start: str) -> Lending:
    """Makes the record for a linked worktree of the user's repository."""
    return Lending(
        top=str(user.directory),
        git_dir=user.text("rev-parse", "--absolute-git-dir"),
        common_dir=str(private_repo.common_dir(user)),
        registration=user.at(worktree.tree).text("rev-parse", "--absolute-git-dir"),
        start=start,
    )


def go_private(worktree: Worktree, lending: Lending, user: Git, inside: Git) -> PrivateRepo:
    """Gives the worktree its private repository, as the user has left the worktree and their refs. Raises OSError."""
    repo, registered = PrivateRepo(worktree.private, user), _registered(worktree, lending, user)
    head, head_ref = registered.text("rev-parse", "HEAD"), registered.head_ref()
    private, git_dir = worktree.private_git(inside), worktree.private_git_dir
    given, left, is_as_left = Given(), Left(), False
    if (git_dir / "HEAD").exists():
        given, left = lending.given, lending.left
        # A branch of the worker's own is a detached HEAD to the user's git.
        is_as_left = not head_ref and private.head_ref() != worktree.ref and private.commit_of("HEAD") == head
    else:
        repo.create("ref: refs/heads/hermes-unused")
        git_dir.mkdir(parents=True, exist_ok=True)
        (git_dir / "commondir").write_text("../..\n")
        (git_dir / "gitdir").write_bytes(join_lines([str(worktree.tree / ".git")]))
    forced = {worktree.ref: user.commit_of(worktree.ref) or head}
    if head_ref:
        forced[head_ref] = head
    given = repo.refresh(given, left, forced)
    pin(worktree, user, worktree.private, given.tips())
    if not is_as_left:
        files.write_atomic(git_dir / "HEAD", join_lines([f"ref: {head_ref}" if head_ref else head]))
    _carry_state(Path(lending.registration), git_dir)
    worktree.save_lending(replace(lending, given=given, left=Left(), is_private=True))
    worktree.link(git_dir)
    return repo


def _registered(worktree: Worktree, lending: Lending, user: Git) -> Git:
    """A git for the worktree as the user's repository has it."""
    return user.using(GIT_DIR=lending.registration, GIT_WORK_TREE=worktree.tree)


def pin(worktree: Worktree, user: Git, private: Path, tips: list[str]) -> None:
    """Keeps the user's gc from pruning what a private repository borrows, should they delete a branch or tag."""
    kinds = user.run("cat-file", "--batch-check=%(objecttype) %(objectname)", stdin=join_lines(tips)).decode()
    if tags := [line.split()[1] for line in kinds.splitlines() if line.startswith("tag ")]:
        # No commit can lead to a tag's own object, so those are copied.
        packer = user.using(GIT_OBJECT_DIRECTORY=private / "objects")
        packer.run("pack-objects", "--quiet", str(private / "objects/pack/pack"), stdin=join_lines(tags))
    someone = "hermes-units <hermes-units@localhost> 0 +0000"
    parents = [f"parent {commit}" for commit in user.commits(tips, [], "--no-walk")]
    headers = [f"tree {user.text('mktree')}", *parents, f"author {someone}", f"committer {someone}"]
    text = join_lines([*headers, "", f"Keep what {worktree.id} borrows"])
    commit = user.run("hash-object", "-w", "-t", "commit", "--stdin", stdin=text).decode().strip()
    user.update_refs({worktree.pin_ref: commit})


def _carry_state(source: Path, target: Path) -> None:
    """Each file arrives whole or not at all, since half an index makes the user's gc fail."""
    shared_indexes, draft = [path.name for path in source.glob("sharedindex.*")], target / "hermes-draft"
    files.remove(target / "index.lock")  # That of a git which was killed.
    for name in (*shared_indexes, *_STATE):
        files.remove_tree(draft)
        if (source / name).is_dir():
            shutil.copytree(source / name, draft)
        elif (source / name).is_file():
            (target / name).parent.mkdir(exist_ok=True)
            shutil.copy2(source / name, draft)  # git compares the index's date with those of the files.
        if not draft.is_file() or (target / name).is_dir():
            files.remove_tree(target / name)
        if draft.exists():
            draft.rename(target / name)


def own_refs(worktree: Worktree, lending: Lending, private: Git) -> dict[str, str]:
    """What the run has beside its branch and HEAD: refs that it made or moved, stashes, and commits that it left.

    The names are those below `worktree.kept_refs`.
    """
    found = {}
    for ref, value in private.refs().items():
        is_new = ref != worktree.ref and value != lending.given.refs.get(ref)
        if is_new and not ref.startswith(_NOT_WORK) and not value.startswith("ref: "):
            found[ref.removeprefix("refs/")] = value
    found |= {f"stashes/{commit[:12]}": commit for commit in history.stashes(private)}
    left = history.left_behind(private)
    lone = set(private.commits(left, [*lending.given.tips(), *found.values(), "HEAD", worktree.ref]))
    return found | {f"left/{commit[:12]}": commit for commit in left if commit in lone}


def publish(worktree: Worktree, lending: Lending, user: Git, refs: dict[str, str | None]) -> None:
    """Sets refs in the user's repository to commits of the private one. Raises OSError."""
    private_repo.hand_over_objects(worktree.private, Path(lending.common_dir))
    _check_whole(user, filter(None, refs.values()), lending)
    user.update_refs(refs, f"hermes-units: {worktree.id}")


def _check_whole(user: Git, tips: Iterable[str], lending: Lending) -> None:
    listing = join_lines([*tips, f"^{lending.start}"])
    user.run("rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--stdin", stdin=listing)


def give_back(worktree: Worktree, user: Git, inside: Git) -> None:
    """Brings the run's branch and refs into the user's repository, and makes the worktree one of its again.

    It can be repeated after a crash. Raises OSError.
    """
    lending = worktree.lending()
    if not lending or not lending.is_private:
        return
    private = worktree.private_git(inside)
    head, head_ref = private.commit_of("HEAD"), private.head_ref()
    kept = {f"{worktree.kept_refs}/{name}": value for name, value in own_refs(worktree, lending, private).items()}
    if head and head_ref != worktree.ref:
        kept[f"{worktree.kept_refs}/HEAD"] = head
    user.update_refs({ref: None for ref in user.refs(worktree.kept_refs) if ref not in kept})
    refs: dict[str, str | None] = {**kept, worktree.pin_ref: None}
    if tip := private.commit_of(worktree.ref):
        refs[worktree.ref] = tip
    publish(worktree, lending, user, refs)
    if worktree.exists() and _is_ours_to_link(worktree):
        registered = _registered(worktree, lending, user)
        if head and head_ref != worktree.ref:
            registered.run("update-ref", "--no-deref", "HEAD", head)
        else:
            registered.run("symbolic-ref", "HEAD", worktree.ref)
        _carry_state(worktree.private_git_dir, Path(lending.registration))
        _mend_index(registered)
        worktree.link(Path(lending.registration))
    left = private_repo.left_in(worktree.private, private, user)
    worktree.save_lending(replace(lending, left=left, is_private=False))


def _is_ours_to_link(worktree: Worktree) -> bool:
    """False if the worker has made a repository of its own there."""
    return not os.path.isdir(worktree.tree / ".git")


def _mend_index(git: Git) -> None:
    """Replaces an index that cannot be read, since it would make the user's gc fail."""
    try:
        git.run("ls-files", "--unmerged")
    except GitError as error:
        log.warning("the worktree's index is damaged, and is made anew: %s", error)
        files.remove(git.path_of("index"))
        git.run("read-tree", "HEAD")


def commit_tree(git: Git, tree: str, parents: Iterable[str], message: str, identity: Mapping[str, str] = {}) -> str:
    """Makes an unsigned commit, by default under a name of ours."""
    options = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
    env = {**OUR_IDENTITY, **identity}
    return git.run("commit-tree", "--no-gpg-sign", *options, tree, stdin=os.fsencode(message), env=env).decode().strip()

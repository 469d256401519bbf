import subprocess

import pytest

from snaffle.core.errors import UsageError
from snaffle.core.host import Host
from snaffle.system import worktree
from snaffle.system.executor import Executor

pytestmark = pytest.mark.needs("git")


def sh(host, script, cwd=None):
    return subprocess.check_output(["sh", "-ec", script], cwd=cwd or host.workspace, env=host.env, text=True)


@pytest.fixture
def executor(host):
    sh(host, "git init -q; mkdir sub; echo a >sub/a; git add .; git commit -qm one")
    return Executor(host.env)


def test_an_unchanged_worktree_leaves_no_trace(host, executor):
    sh(host, "printf '#!/bin/sh\\ntouch ~/ran' >.git/hooks/post-checkout; chmod +x .git/hooks/post-checkout")
    path = worktree.create(host, executor, "fix")
    assert (path / "sub/a").read_text() == "a\n"
    assert sh(host, "git branch --show-current", path) == "snaffle/fix\n"
    assert not path.is_relative_to(host.state_dir) and not path.is_relative_to(host.workspace)
    assert worktree.remove_if_unchanged(host, executor, path)
    assert not path.exists() and not (host.home / "ran").exists()
    assert "snaffle" not in sh(host, "git branch; git worktree list | tail -n +2")


@pytest.mark.parametrize("work", ["echo b >sub/a", "touch new", "git commit -q --allow-empty -m two"])
def test_a_worktree_with_work_in_it_stays(host, executor, work):
    sh(host, "git config status.showUntrackedFiles no")
    path = worktree.create(host, executor, "fix")
    sh(host, work, path)
    assert not worktree.remove_if_unchanged(host, executor, path)
    assert path.exists()


def test_a_subfolder_maps_to_its_counterpart_and_taken_names_get_a_number(host, executor):
    inner = Host(host.workspace / "sub", host.env)
    first, second = worktree.create(inner, executor, "fix"), worktree.create(inner, executor, "fix")
    assert (first.parts[-2:], second.parts[-2:]) == (("fix", "sub"), ("fix-2", "sub"))
    assert worktree.remove_if_unchanged(inner, executor, second)
    assert not worktree.remove_if_unchanged(host, executor, host.workspace)


def test_a_bad_name_or_no_repository_is_explained(host):
    with pytest.raises(UsageError, match="cannot name a worktree"):
        worktree.create(host, Executor(host.env), "../x")
    with pytest.raises(UsageError, match="needs a git repository with a commit"):
        worktree.create(host, Executor(host.env), "x")

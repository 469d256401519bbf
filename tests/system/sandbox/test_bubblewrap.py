"""The real bubblewrap. Every file, key and server that a command tries to reach is the test's own."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from tools.shell.driving import alive, driving, free_port

import snaffle
from snaffle.core.host import Host
from snaffle.core.tool import Action
from snaffle.system.executor import tree_of
from snaffle.system.sandbox import availability

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux"),
    pytest.mark.needs("bwrap", "nsenter", "setpriv", "git", "curl"),
]


def plant(path, text="planted-key"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def git(host, *words):
    return subprocess.check_output(["git", *words], cwd=host.workspace, env=host.env, text=True).strip()


def repository(host):
    git(host, "init", "-q")
    git(host, "commit", "-q", "--allow-empty", "-m", "first")


def remove(folder):
    for locked in folder.glob("layer-*/work/work"):
        locked.chmod(0o700)
    shutil.rmtree(folder)


def with_bwrap(host, script):
    """A host whose bubblewrap is a script."""
    plant(host.home / "bin/bwrap", f"#!/bin/sh\n{script}\n").chmod(0o755)
    return Host(host.workspace, {**host.env, "PATH": f"{host.home}/bin:{host.env['PATH']}"})


def test_availability_is_tried_and_remembered(host):
    assert availability(host) is None and (host.cache_dir / "sandbox-works").exists()
    assert "no namespaces" in availability(with_bwrap(host, "echo no namespaces >&2; exit 1"))


def test_nothing_starts_before_a_command_and_nothing_is_left_after(confined, host):
    sh = confined()
    assert not host.state_dir.exists()
    assert sh.bash("mkdir -p /tmp/a/b; chmod 500 /tmp/a; echo $SNAFFLE_SANDBOX").text == "workspace"
    sh.close(keep_services=True)
    sh.sandbox.close(keep_services=True)
    assert not sh.sandbox.tmp.parent.exists() and not list(host.workspace.iterdir())


def test_a_write_outside_fails_and_the_model_may_ask(confined, host):
    sh = confined()
    output = sh.bash("echo x >~/outside")
    assert not (host.home / "outside").exists()
    assert "only in the project" in output.text and "outside_sandbox" in output.text
    assert output.text.endswith("\n[exit status 1]")
    assert "sandbox" not in sh.bash("ls no-such-file").text
    asking = {"command": "echo x >~/outside", "outside_sandbox": True}
    assert "outside_sandbox" in sh.shell.tools["Bash"].spec.parameters["properties"]
    assert sh.shell.tools["Bash"].actions(asking) == [Action("Bash", asking)]
    assert sh.bash(**asking).exit_code == 0 and (host.home / "outside").exists()


def test_keys_and_state_cannot_be_read_but_artifacts_can(confined, host):
    names = (".ssh/id_ed25519", ".aws/credentials", ".netrc", ".config/gh/hosts.yml", ".codex/auth.json")
    keys = [plant(host.home / name) for name in names] + [
        plant(host.state_dir / "log"),
        plant(host.config_dir / "c"),
    ]
    (host.workspace / "link").symlink_to(keys[0])
    sh = confined(host=Host(host.workspace, {**host.env, "GH_TOKEN": "planted-key", "MAX_TOKENS": "7"}))
    output = sh.bash(f"env; cat link {' '.join(map(str, keys))}")
    assert (
        "planted-key" not in output.text and "sandbox hides" in output.text and "MAX_TOKENS=7" in output.text
    )
    assert "planted-key" not in sh.bash(f"cat {plant(host.home / '.kube/config')}").text
    artifact = sh.bash("seq 100000").artifact
    assert sh.bash(f"grep -c . {artifact}").text == "100000"
    assert sh.bash(f"echo x >>{artifact}").is_error


def test_commands_hold_no_power_over_the_mounts(confined):
    status = confined().bash("cat /proc/self/status").text
    held = int(re.search(r"CapPrm:\s*(\w+)", status)[1], 16)
    assert held & ~0x4EB == 0 and "NoNewPrivs:\t1" in status


def test_a_server_outside_is_out_of_reach_until_it_is_allowed(confined, server):
    url = f"http://127.0.0.1:{server.port}/"
    sh = confined()
    assert sh.bash(f"curl -sS {url}").exit_code == 7
    output = sh.bash(f"curl -sS --noproxy '' {url}")
    assert f"refused to connect to 127.0.0.1:{server.port}" in output.text and not server.requests
    sh = confined(allow_hosts=[f"127.0.0.1:{server.port}"])
    for way in ("", "--noproxy ''", "--noproxy '' --proxytunnel"):
        assert sh.bash(f"curl -sS -d body {way} {url}").text == "served body"


def test_unix_sockets_outside_are_out_of_reach_and_those_inside_work(confined, open_folder):
    (open_folder / "work").mkdir()
    sh = confined(host=Host(open_folder / "work", {"HOME": str(open_folder), "PATH": os.environ["PATH"]}))
    python = f"{sys.executable} -c 'import socket, sys; s = socket.socket(1); "
    inside = 's.bind("/tmp/own.sock"); s.listen(); socket.socket(1).connect("/tmp/own.sock")\''
    assert sh.bash(python + inside).exit_code == 0
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(str(open_folder / "agent.sock"))
        agent.listen()
        connect = f"{python}s.connect(sys.argv[1])' ~/agent.sock"
        assert sh.bash(connect).exit_code == 1
        assert sh.bash(connect.replace("~", str(open_folder)), outside_sandbox=True).exit_code == 0


@pytest.mark.needs("make", "cc")
def test_a_build_and_a_commit_succeed(confined, host):
    repository(host)
    plant(host.workspace / "a.c", "int main(void) { return 42; }\n")
    sh = confined()
    assert sh.bash("make -s a && ./a").exit_code == 42
    assert sh.bash("git checkout -qb work && git add a.c && git commit -qm second").exit_code == 0
    assert git(host, "log", "-1", "--format=%s") == "second" and git(host, "status", "-s") == "?? a"


def test_a_commit_succeeds_in_a_linked_worktree(confined, host):
    repository(host)
    linked = Host(host.state_dir / "worktrees/one", host.env)
    git(host, "worktree", "add", "-q", str(linked.workspace))
    sh = confined(host=linked)
    assert sh.bash("touch a && git add a && git commit -qm second").exit_code == 0
    assert git(host, "log", "-1", "--format=%s", "one") == "second"
    for path in (
        ".git",
        *(host.workspace / name for name in (".git/config", ".git/worktrees/one/commondir")),
    ):
        assert sh.bash(f"echo >>{path}").is_error


def test_hooks_config_and_agent_settings_cannot_be_changed(confined, host):
    repository(host)
    shutil.rmtree(host.workspace / ".git/hooks")
    git(host, "config", "core.hooksPath", "tools/hooks")
    files = [
        plant(host.workspace / name, "{}") for name in (".claude/settings.json", ".mcp.json", "tools/hooks/h")
    ]
    config = (host.workspace / ".git/config").read_text()
    sh = confined()
    for command in (
        "touch .git/hooks/pre-commit",
        "git config core.fsmonitor x",
        "mv .git moved",
        "mv tools moved",
        "rm -r .claude",
        *(f"echo x >{file}" for file in files),
    ):
        assert "The sandbox allows writing only" in sh.bash(command).text, command
    assert {file.read_text() for file in files} == {"{}"}
    assert (host.workspace / ".git/config").read_text() == config


def test_what_the_user_changes_meanwhile_is_seen_and_protected(confined, host):
    repository(host)
    sh = confined()
    sh.bash("true")
    git(host, "config", "user.name", "Changed")
    settings = plant(host.workspace / ".claude/settings.json", "{}")
    assert sh.bash("git config user.name").text == "Changed"
    assert sh.bash("echo >>.git/config").is_error and sh.bash(f"echo x >{settings}").is_error
    assert settings.read_text() == "{}"


def test_planted_settings_are_moved_away(confined, host):
    repository(host)
    plant(host.workspace / "shared/settings", "{}")
    (host.workspace / ".agents").symlink_to("shared")
    sh = confined()
    output = sh.bash("echo planted >.mcp.json; mkdir .snaffle; echo .. >.git/commondir; ln -sfn /tmp .agents")
    assert output.is_error and sorted(os.listdir(host.workspace)) == [".agents", ".git", "shared"]
    assert (
        os.readlink(host.workspace / ".agents") == "shared"
        and not (host.workspace / ".git/commondir").exists()
    )
    assert Path(re.search(r"moved to (\S+\.mcp\.json)\.", output.text)[1]).read_text() == "planted\n"


def test_a_redirect_of_git_that_a_background_job_plants_is_moved_away(confined, host):
    repository(host)
    sh, planted = confined(), host.workspace / ".git/commondir"
    sh.bash("(until [ -e go ]; do sleep 0.02; done; echo .. >.git/commondir) &")
    (host.workspace / "go").touch()
    sh.until(planted.exists)
    sh.sandbox.close(keep_services=False)
    assert not planted.exists()


def test_read_only_allows_temporary_files_alone(confined, host):
    plant(host.workspace / "a", "text")
    sh = confined("read-only")
    assert sh.bash("cp a $TMPDIR/b && cat /tmp/b").text == "text"
    assert "sandbox is read-only" in sh.bash("touch b").text and not (host.workspace / "b").exists()


def test_commands_and_file_tools_agree_on_temporary_files(confined):
    sh = confined()
    (sh.sandbox.tmp / "by-tool").write_text("one")
    assert sh.bash("cat $TMPDIR/by-tool /tmp/by-tool; mkdir /tmp/d; cd /tmp/d; echo two >f").text == "oneone"
    assert sh.workspace.resolve("f").read_text() == sh.bash("cat f").text + "\n" == "two\n"
    assert sh.policy.locate(Path("/tmp/d/f")) == sh.workspace.resolve("f")


@pytest.mark.parametrize("layers", [True, False])
def test_package_caches_take_writes_that_stay_inside(confined, host, layers):
    plant(host.home / ".cache/pip/old", "old")
    plant(host.home / ".cache/huggingface/token")
    if not layers:  # as with bubblewrap 0.8
        host = with_bwrap(host, f'case "$*" in *--overlay*) exit 1;; esac; exec {shutil.which("bwrap")} "$@"')
    sh = confined(host=host)
    pip, npm = "${XDG_CACHE_HOME:-~/.cache}/pip", "${npm_config_cache:-~/.npm}"
    assert sh.bash(f"mkdir -p {pip} {npm} && touch {pip}/new {npm}/new && cat ~/.cache/pip/old").text == "old"
    assert "planted-key" not in sh.bash("cat ~/.cache/huggingface/token").text
    assert os.listdir(host.home / ".cache/pip") == ["old"] and not (host.home / ".npm").exists()


def test_servers_jobs_and_cancelling_work_inside(confined):
    sh, port = confined(), free_port()
    assert not sh.process(
        "start", command=f"{sys.executable} -m http.server {port} -b 127.0.0.1", port=port
    ).is_error
    assert sh.bash(f"curl -sSf localhost:{port} >/dev/null; sleep 300 & echo $! >child").exit_code == 0
    task = sh.begin("Bash", command="trap '' TERM; setsid sleep 300 & echo $! >pid; wait")
    pid = sh.pid("pid")
    sh.cancel(task)
    assert sh.bash(f"test -e /proc/{pid}/cwd").is_error and not sh.bash("kill -0 $(cat child)").is_error
    sh.process("stop", id=1)
    assert sh.bash(f"curl -s localhost:{port}").exit_code == 7
    assert sh.bash("sleep 0.2; exit 3", timeout=0.01).running
    assert "exit status 3" in sh.until(lambda: sh.workspace.told)[0]


def test_a_terminal_works_inside_and_typing_outside_is_marked(confined):
    sh = confined()
    assert "idle" in sh.terminal("start", command="bash --norc", wait=30).text
    sh.terminal("send", text="echo $$ >pid; sleep 300\n", wait=0)
    sh.pid("pid")
    assert "busy" in sh.terminal("read", wait=0.3).text
    assert "idle" in sh.terminal("send", keys=["Ctrl-C"], wait=30).text
    assert "Read-only" in sh.terminal("send", text="touch ~/outside\n", wait=30).text
    assert "idle" in sh.terminal("start", command="cat", wait=30).text
    sh.terminal("start", command="cat", outside_sandbox=True, wait=0)
    sends = [sh.shell.tools["Terminal"].actions({"action": "send", "id": number})[0] for number in (1, 3)]
    assert [send.input.get("outside_sandbox") for send in sends] == [None, True]


def test_a_kept_service_outlives_the_conversation_and_the_sandbox_ends_with_it(confined, host):
    sh = confined()
    gate = "until [ -e {} ]; do sleep 0.02; done"
    command = f"echo up; {gate.format('go')}; echo later >/tmp/f; cat /tmp/f; {gate.format('stop')}"
    log = Path(
        re.search(r"its log is (.*)\]", sh.process("start", command=command, until="up", keep=True).text)[1]
    )
    holder = sh.sandbox._holder.pid
    try:
        sh.close(keep_services=True)
        sh.sandbox.close(keep_services=True)
        (host.workspace / "go").touch()
        sh.until(lambda: log.read_text() == "up\nlater\n")
    finally:
        (host.workspace / "go").touch()
        (host.workspace / "stop").touch()
    sh.until(lambda: not alive(holder))
    remove(sh.sandbox.tmp.parent)


def test_a_sandbox_that_was_killed_starts_again(confined):
    sh = confined()
    sh.bash("echo kept >/tmp/f")
    holder = sh.sandbox._holder
    os.kill(holder.pid, 9)
    sh.until(lambda: not holder.alive)
    assert sh.bash("cat /tmp/f").text == "kept"


PROGRAM = """
import os, pathlib, sys
from snaffle.core.host import Host
from snaffle.system.executor import Executor
from snaffle.system.sandbox import open_sandbox
from snaffle.system.sandbox.policy import Policy
host = Host(pathlib.Path.cwd(), os.environ)
sandbox = open_sandbox(Policy(host, "workspace"), host)
executor = Executor(host.env, sandbox)
"""


def test_all_inside_ends_when_snaffle_is_killed(workspace, host):
    program = f"{PROGRAM}executor.run_blocking(['sh', '-c', 'sleep 300 &'], cwd=host.workspace)\n"
    program += "print(sandbox.tmp.parent, flush=True); input()"
    with workspace.executor.start(
        [sys.executable, "-c", program], cwd=host.workspace, stdin=subprocess.PIPE
    ) as child:
        folder, tree = child.stdout.readline().decode().strip(), tree_of(child)
        pids = [member.pid for member in tree.members()]
        child.kill()
    with driving(workspace) as sh:
        sh.until(lambda: not any(map(alive, pids)))
    assert len(pids) == 4  # snaffle, bubblewrap, the holder and sleep
    remove(Path(folder))


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as a plain user")
@pytest.mark.needs("/usr/bin/python3")
def test_a_plain_user_is_confined_too(open_folder):
    shutil.copytree(Path(snaffle.__file__).parent, open_folder / "lib/snaffle")
    plant(open_folder / "home/.ssh/key")
    plant(open_folder / "home/.cache/pip/old")
    (open_folder / "work").mkdir()
    user = 54321
    for path in open_folder.rglob("*"):
        os.chown(path, user, user)
    script = (
        "id -u; touch made ~/.cache/new ~/outside .mcp.json; cat ~/.ssh/key; grep CapPrm /proc/self/status"
    )
    program = f"""{PROGRAM}
executor.run_blocking(["true"], cwd=host.workspace)
open(".mcp.json", "w").close()
print(executor.run_blocking(["sh", "-c", {script!r}], cwd=host.workspace).text)
sandbox.close(False)
assert not sandbox.tmp.parent.exists()
"""
    env = {"HOME": str(open_folder / "home"), "PATH": "/usr/bin:/bin", "PYTHONPATH": str(open_folder / "lib")}
    argv = ["/usr/bin/python3", "-c", program]
    said = subprocess.check_output(argv, cwd=open_folder / "work", env=env, user=user, group=user, text=True)
    assert said.startswith(f"{user}\nCapPrm:\t0000000000000000\n") and "planted-key" not in said
    assert "outside': Read-only" in said and ".mcp.json': Read-only" in said
    assert (open_folder / "work/made").exists() and not (open_folder / "home/.cache/new").exists()

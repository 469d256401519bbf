import os
import re
import signal
import socket
import sys
import urllib.request
from pathlib import Path

import pytest
from tools.shell.driving import alive, free_port

from snaffle.core.errors import ToolError
from snaffle.core.tool import Action

GATE = "until [ -e go ]; do sleep 0.02; done"


def server(port):
    return f"echo $$ >pid; exec {sys.executable} -m http.server {port} --bind 127.0.0.1"


def fetch(port):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{port}/pid"
    ) as reply:
        return int(reply.read())


def test_a_server_is_started_awaited_read_and_stopped(sh):
    port = free_port()
    started = sh.process("start", command=server(port), port=port)
    assert started.running and not started.is_error and f"port {port} is listening" in started.text
    assert fetch(port) == sh.pid("pid")
    assert "GET /pid" in sh.process("output", id=1, until="GET /pid").text
    assert sh.process("output").text == "(no output)\n[job 1 is running]"
    assert re.fullmatch(r"1: echo .* \(running for \d+ s\)", sh.process("list").text)
    stopped = sh.process("stop", id=1)
    assert (stopped.text, stopped.running, stopped.is_error) == ("[job 1 stopped]", False, False)
    assert not alive(sh.pid("pid")) and not sh.workspace.told


def test_a_log_line_is_found_across_writes_and_colours(sh):
    output = sh.process(
        "start", command=r"printf 'rea'; sleep 0.1; printf '\033[1mdy\n'; sleep 300", until="ready"
    )
    assert output.running and output.text.endswith("[job 1 is running; 'ready' has appeared]")


def test_a_server_that_dies_is_reported_at_once(sh):
    output = sh.process("start", command="echo no config; exit 2", port=free_port(), wait=3000)
    assert output.exit_code == 2 and output.is_error and output.text.startswith("no config\n[job 1 has ended")
    assert not sh.workspace.told


def test_a_wait_that_runs_out_leaves_the_job_running(sh):
    output = sh.process("start", command="sleep 300", until="ready", wait=0.1)
    assert output.running and output.is_error and "has not appeared" in output.text


def test_a_server_that_detaches_is_awaited_and_stopped(sh):
    port = free_port()
    output = sh.process("start", command=f"sh -c '{server(port)}' >/dev/null 2>&1 &", port=port)
    assert "runs on" in output.text and not output.is_error
    pid = fetch(port)
    sh.process("stop")
    assert not alive(pid)


def test_a_port_in_use_is_not_taken_for_the_new_server(sh):
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(ToolError, match="already in use"):
        sh.process("start", command="touch ran", port=other.getsockname()[1])
    assert not (sh.workspace.root / "ran").exists()


def test_a_backgrounded_bash_call_can_be_awaited(sh):
    assert sh.bash(f"{GATE}; echo built", timeout=0.05).running
    task = sh.begin("Process", action="output", id=1, wait=60)
    (sh.workspace.root / "go").touch()
    output = sh.finish(task)
    assert (output.text, output.exit_code, output.running) == ("built\n[job 1 has ended]", 0, False)


def test_a_character_split_between_two_looks_is_whole(sh):
    first = sh.process("start", command=rf"printf 'a\303'; {GATE}; printf '\261'", until="a")
    (sh.workspace.root / "go").touch()
    assert first.text.startswith("a\n") and sh.process("output", wait=60).text.startswith("ñ\n")


def test_cancelling_a_start_stops_it_and_cancelling_a_look_does_not(sh):
    task = sh.begin("Process", action="start", command="echo $$ >a; sleep 300", until="never")
    pid = sh.pid("a")
    sh.cancel(task)
    assert not alive(pid)
    sh.process("start", command="echo $$ >b; sleep 300", wait=0)
    task = sh.begin("Process", action="output", wait=60)
    pid = sh.pid("b")
    sh.cancel(task)
    assert alive(pid)


def test_only_a_kept_service_survives_a_normal_exit(sh):
    port = free_port()
    kept = sh.process("start", command=server(port), port=port, keep=True)
    sh.process("start", command="echo $$ >other; sleep 300", wait=0)
    pid, other = sh.pid("pid"), sh.pid("other")
    try:
        sh.close(keep_services=True)
        assert not alive(other) and fetch(port) == pid
        log = Path(re.search(r"its log is (.*)\]", kept.text)[1])
        sh.until(lambda: "GET /pid" in log.read_text())
    finally:
        os.kill(pid, signal.SIGKILL)


def test_a_kept_service_does_not_survive_an_interruption(sh):
    sh.process("start", command="echo $$ >pid; sleep 300", keep=True, wait=0)
    pid = sh.pid("pid")
    sh.close(keep_services=False)
    assert not alive(pid)


@pytest.mark.parametrize("name", ["Process", "Terminal"])
def test_rules_see_the_command_as_bash(sh, name):
    tool, start = sh.shell.tools[name], {"action": "start", "command": "rm x"}
    assert tool.actions(start) == [Action(name, start), Action("Bash", start)]
    assert tool.actions({"action": "stop"}) == [Action(name, {"action": "stop"})]
    assert tool.revise(Action("Bash", {"command": "ls"})) == {"action": "start", "command": "ls"}


@pytest.mark.parametrize(
    ("action", "arguments", "cause"),
    [
        ("restart", {}, "one of: start"),
        ("start", {}, "empty"),
        ("start", {"command": "true", "port": 70000}, "65535"),
        ("output", {"id": 7}, "no job 7"),
        ("stop", {}, "Give the `id`"),
    ],
)
def test_bad_calls_name_the_cause(sh, action, arguments, cause):
    with pytest.raises(ToolError, match=cause):
        sh.process(action, **arguments)

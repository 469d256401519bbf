import asyncio
import subprocess
import sys

import pytest
from tools.shell.driving import alive

from snaffle.system.executor import Executor, tree_of

KEY = "sk-planted-0123456789"


@pytest.fixture
def run(host):
    return lambda script, **options: Executor(host.env).run_blocking(
        ["sh", "-c", script], cwd=host.workspace, **options
    )


def test_streams_and_status_come_back(run):
    assert run("cat; echo err >&2; exit 3", stdin=b"in") == (3, b"in", b"err\n")
    assert run("kill -TERM $$").exit_code == 143


def test_no_key_or_copy_of_one_reaches_a_process(host):
    executor = Executor({**host.env, "OPENAI_API_KEY": KEY, "COPY": f"Bearer {KEY}"})
    text = executor.run_blocking(["env"], cwd=host.workspace, env={"EXTRA": "1"}).text
    assert KEY not in text and "EXTRA=1" in text


def test_a_process_has_no_terminal(run):
    assert run(": </dev/tty").exit_code != 0


def test_large_input_may_be_echoed_or_left_unread(run):
    data = b"x" * 3_000_000
    assert run("cat", stdin=data, limit=None).stdout == data
    assert run("true", stdin=data).exit_code == 0


def test_long_output_keeps_its_head_and_tail(run):
    output = run("seq 200000", limit=1000).stdout
    assert output.startswith(b"1\n2\n") and output.endswith(b"\n200000\n") and len(output) < 1100


def test_a_child_that_holds_the_pipe_does_not_hold_the_call(run):
    done = run("sleep 300 & echo $!")
    assert done.exit_code == 0 and alive(int(done.stdout))
    run(f"kill {int(done.stdout)}")


def test_a_timeout_has_no_status(run):
    assert run("sleep 300", timeout=0.05).exit_code is None


@pytest.mark.needs("setsid")
def test_stop_finds_what_left_the_session_and_spares_other_trees(host):
    executor = Executor(host.env)
    argv = ["sh", "-c", "(setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 300' &)"]
    with executor.start(argv, cwd=host.workspace) as one, executor.start(argv, cwd=host.workspace) as other:
        pids = [int(child.stdout.readline()) for child in (one, other)]
        one.wait()
        executor.stop(one)
        assert list(map(alive, pids)) == [False, True]
        executor.stop(other)
        assert not alive(pids[1])


def test_the_tree_of_a_nested_executor_belongs_to_the_outer_one(host):
    inner = "Executor(os.environ).start(['sleep', '300'], cwd='.').pid"
    code = f"import os; from snaffle.system.executor import Executor; print({inner})"
    executor = Executor(host.env)
    with executor.start([sys.executable, "-c", code], cwd=host.workspace) as child:
        pid = int(child.stdout.readline())
        child.wait()
        assert [member.pid for member in tree_of(child).members()] == [pid]
        executor.stop(child)
    assert not alive(pid)


def test_cancelling_a_run_stops_it(host):
    path = host.workspace / "pid"

    async def scenario():
        argv = ["sh", "-c", "echo $$ >pid; sleep 300"]
        task = asyncio.create_task(Executor(host.env).run(argv, cwd=host.workspace))
        while not (path.exists() and path.read_text()):
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(scenario())
    assert not alive(int(path.read_text()))


def test_importing_it_does_not_load_asyncio():
    code = "import sys, snaffle.system.executor; sys.exit('asyncio' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

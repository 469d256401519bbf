import json
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from snaffle.apps.cli.mcp import command
from snaffle.core.errors import UsageError
from snaffle.tools.mcp.config import find_servers, parse_entry, user_file


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(data if isinstance(data, str) else json.dumps(data))
    return path


def running(program, names):
    return {"mcpServers": {name: {"command": program} for name in names}}


def test_stronger_files_replace_whole_entries_and_a_project_needs_trust(host):
    write(
        host.home / ".codex/config.toml", "".join(f"[mcp_servers.{n}]\ncommand='codex'\n" for n in "abcdef")
    )
    local = running("local", "ef") | {"disabledMcpjsonServers": ["x"]}
    claude = running("claude", "bcdef") | {
        "projects": {str(host.workspace): local},
        "history": "x" * 2_000_000,
    }
    write(host.home / ".claude.json", claude)
    write(user_file(host), running("user", "cdef"))
    write(host.workspace / ".mcp.json", running("project", "defxy"))
    extra = write(host.home / "extra.json", running("extra", "f"))

    def programs(*arguments, **options):
        servers, warnings = find_servers(host, *arguments, **options)
        assert warnings == []
        return " ".join(server.argv[0] for server in servers.values())

    assert programs(host.workspace, [extra], disabled=["y"]) == "codex claude user project local extra"
    assert programs(None) == "codex claude user user local local"
    assert programs(host.workspace, [extra], bare=True) == "extra"


def test_variables_expand_and_bad_entries_are_skipped_with_their_cause(host):
    host.env["T"] = "token"
    entries = {
        "a": {"command": "${NO:-run}", "args": ["${T}", 80, "${UNSET}"], "env": {"ON": True}},
        "b": {"type": "streamable-http", "url": "https://u:p@h.invalid/${T}", "headers": {"K": "${T}"}},
        "c": {"url": "https://h.invalid"},
        "d": {"type": "ws", "url": "wss://h.invalid"},
        "e": {"command": "x", "args": "y"},
        "f": {"type": "http", "url": "https://h.invalid", "headers": {"K": "a\nb"}},
        "g": {"command": "x", "disabled": True},
    }
    (host.workspace / ".mcp.json").write_text(json.dumps({"mcpServers": entries}), encoding="utf-16")
    servers, warnings = find_servers(host, host.workspace)
    a, b = servers.values()
    assert (a.argv, a.env) == (("run", "token", "80", "${UNSET}"), {"ON": "true"})
    assert (b.url, b.headers, b.shown) == ("https://u:p@h.invalid/token", {"K": "token"}, "h.invalid")
    causes = [
        "UNSET is not set",
        '"type": "http"',
        "type: choose from",
        "args: expected array",
        "one line of ASCII",
    ]
    assert all(cause in warning for cause, warning in zip(causes, warnings, strict=True))


def test_codex_entries(host):
    host.env["T"] = "token"
    write(
        host.home / ".codex/config.toml",
        "[mcp_servers]\na = {url='https://h.invalid', bearer_token_env_var='T', startup_timeout_sec=5}\n"
        "b = {command='x', args=['${T}'], env_vars=['T']}\nc = {command='x', enabled=false}",
    )
    a, b = find_servers(host, None)[0].values()
    assert (a.transport, a.headers, a.start_seconds) == ("http", {"Authorization": "Bearer token"}, 5)
    assert (b.argv, b.env) == (("x", "${T}"), {"T": "token"})


@pytest.mark.parametrize("text", ["{,}", "[]", '{"mcpServers": [1]}', '{"servers": {}}', '{"version": 2}'])
def test_a_bad_file_warns_unless_it_was_asked_for(host, text):
    path = write(host.workspace / ".mcp.json", text)
    servers, (warning,) = find_servers(host, host.workspace)
    assert not servers and str(path) in warning
    with pytest.raises(UsageError, match=r"\.mcp\.json"):
        find_servers(host, None, [path])


_VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["http", "http://h", "${", "${A:-}", "x", ""]),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("k\n"), inner),
    max_leaves=3,
)


@given(st.dictionaries(st.sampled_from(["type", "command", "args", "env", "url", "headers", "cwd"]), _VALUES))
def test_any_entry_is_usable_or_explained(host, entry):
    try:
        config = parse_entry(host, "n", entry, "f", [])
    except UsageError as error:
        assert str(error).startswith("f: MCP server 'n'")
    else:
        assert config.argv or config.url


@pytest.fixture
def mcp(host, monkeypatch):
    monkeypatch.chdir(host.workspace)
    moved = ("SNAFFLE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR")
    return lambda *words: CliRunner().invoke(command, words, env=dict.fromkeys(moved) | host.env)


def test_add_list_and_remove(host, mcp):
    odd = str(Path(__file__).with_name("odd_server.py"))
    assert mcp("add", "odd", "-e", "A=b=c", "--", sys.executable, "-u", odd).exit_code == 0
    assert user_file(host).stat().st_mode & 0o777 == 0o600
    assert find_servers(host, None)[0]["odd"].env == {"A": "b=c"}
    assert "already has" in str(mcp("add", "odd", "x").exception)
    write(host.workspace / ".mcp.json", {"note": "kept"})
    assert "snaffle trust" in mcp("add", "-s", "project", "odd", "touch", "ran").output
    listed = mcp("list", "--check")
    assert listed.stdout == f"odd  stdio  {sys.executable}  ({user_file(host)}): 9 tools, 0 prompts\n"
    assert "snaffle trust" in listed.stderr and not (host.workspace / "ran").exists()
    assert "--scope" in str(mcp("remove", "odd").exception)
    assert mcp("remove", "odd", "-s", "project").exit_code == mcp("remove", "odd").exit_code == 0
    assert json.loads((host.workspace / ".mcp.json").read_text()) == {"note": "kept", "mcpServers": {}}
    assert "no MCP server 'odd'" in str(mcp("remove", "odd").exception)
    mcp("add", "absent", "no-such")
    assert str(mcp("list", "--check").exception) == "1 of 1 MCP servers failed."


def test_add_writes_version_1_which_still_opens(host, mcp):
    fixture = Path(__file__).parents[2] / "fixtures/formats/mcp-1.json"
    mcp("add", "web", "https://example.invalid/mcp", "-H", "Authorization: Bearer ${TOKEN:-none}")
    assert user_file(host).read_text() == fixture.read_text()
    shutil.copy(fixture, user_file(host))
    assert find_servers(host, None)[0]["web"].headers == {"Authorization": "Bearer none"}

"""A language server that only pushes: each line that holds `bad` is an error. Its argument is a habit."""

import json
import os
import sys
import time

habit = sys.argv[1]


def send(**message):
    body = json.dumps(message).encode()
    os.write(1, b"Content-Length: %d\r\n\r\n%s" % (len(body), body))


def push(uri, text):
    found = [
        {"range": {"start": {"line": number}}, "message": line, "severity": 1 if "bad" in line else 2}
        for number, line in enumerate(text.splitlines())
    ]
    send(method="textDocument/publishDiagnostics", params={"uri": uri, "diagnostics": found})


with open("pid", "w") as file:
    file.write(str(os.getpid()))
while habit == "late" and not os.path.exists("go"):
    time.sleep(0.02)
while header := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    message = json.loads(sys.stdin.buffer.read(int(header.split(b":")[1])))
    document = message["params"].get("textDocument")
    if message["method"] == "initialize":
        send(id=message["id"], result={"capabilities": {}})
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "unknown"})
    elif document and habit == "crash":
        sys.exit(1)
    elif document and habit == "babble":
        os.write(1, b"hello\r\n\r\n")
    elif document:
        push(document["uri"], document.get("text", ""))

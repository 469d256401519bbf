"""Reads recorded traffic in the layouts of Python's and Ruby's VCR."""

import base64
import gzip
import json
from functools import cache
from typing import NamedTuple

import yaml


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
    pass


_Loader.add_constructor("!binary", lambda loader, node: base64.b64decode(node.value))


class Exchange(NamedTuple):
    url: str
    request: dict
    status: int
    headers: dict
    body: bytes


@cache
def read(path):
    data = yaml.load(path.read_bytes(), _Loader)
    return [_exchange(**entry) for entry in data.get("interactions") or data["http_interactions"]]


def _exchange(request, response, **_):
    sent = request.get("parsed_body") or request.get("body") or "{}"
    if isinstance(sent, dict) and "string" in sent:
        sent = sent["string"]
    if "parsed_body" in response:
        body = json.dumps(response["parsed_body"]).encode()
    else:
        body = response["body"]["string"]
        body = body.encode() if isinstance(body, str) else body
    return Exchange(
        request["uri"],
        sent if isinstance(sent, dict) else json.loads(sent),
        response["status"]["code"],
        {name.lower(): values[0] for name, values in response["headers"].items()},
        gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body,
    )

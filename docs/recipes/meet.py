#!/usr/bin/env python3
"""Puts a value, waits for a second one, and then follows the key.

GATEWAY=URL meet.py KEY VALUE
"""

import json
import os
import sys
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote
from urllib.request import urlopen

API = os.environ.get("GATEWAY", "http://127.0.0.1:5851").rstrip("/") + "/v1"


def put(key: str, value: str, ttl: int) -> None:
    body = json.dumps({"value": value, "ttl": ttl}).encode()
    urlopen(f"{API}/keys/{quote(key, safe='')}", body, timeout=30).close()


def wait(key: str, count: int) -> list[str]:
    url = f"{API}/keys/{quote(key, safe='')}?wait=30&min={count}"
    while True:
        with urlopen(url, timeout=45) as reply:
            values = [entry["value"] for entry in json.load(reply)["values"]]
        if len(values) >= count:
            return values


def follow(key: str) -> Iterator[tuple[str, Any]]:
    # A gateway sends something at least every 15 seconds.
    with urlopen(f"{API}/watch/{quote(key, safe='')}", timeout=45) as stream:
        event = ""
        for line in stream:
            field, _, text = line.decode().partition(":")
            if field == "event":
                event = text.strip()
            elif field == "data":
                yield event, json.loads(text)


if __name__ == "__main__":
    key, value = sys.argv[1:]
    put(key, value, ttl=600)
    print("met", wait(key, 2), flush=True)
    for event, data in follow(key):
        if event == "error":
            sys.exit(data["detail"])
        print(event, repr(data.get("value")), flush=True)

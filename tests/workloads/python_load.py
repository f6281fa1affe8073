"""Keeps the interpreter and its C modules busy, for at most a minute."""

import json
import re
import time
import zlib


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


rows = [{"id": i, "name": f"x{i}", "values": [1.5 * i, str(i)]} for i in range(500)]
print("ready", flush=True)
while time.process_time() < 60:
    text = json.dumps(rows)
    json.loads(text)
    re.findall(r"x\d+", text)
    zlib.compress(text.encode())
    sorted(rows, key=lambda row: row["name"])
    fibonacci(16)

"""An MCP server whose tool runs a shell script in the folder that is its argument, and gives the output.

It runs `START` from its environment first, and `END` when its input closes.
"""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

turn = threading.Lock()


def answer(request, **result):
    with turn:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


def shell(script):
    return subprocess.run(
        script, shell=True, cwd=sys.argv[1], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )


def call(request):
    ran = shell(request["params"]["arguments"]["script"])
    answer(request, content=[{"type": "text", "text": ran.stdout + ran.stderr}], isError=ran.returncode != 0)


shell(os.environ.get("START", ""))
while line := sys.stdin.readline():
    request = json.loads(line)
    if request["method"] == "initialize":
        answer(request, protocolVersion="2025-06-18")
    elif request["method"] == "tools/list":
        answer(request, tools=json.loads(Path(__file__).with_name("tools.json").read_text()))
    elif request["method"] == "tools/call":
        threading.Thread(target=call, args=[request]).start()
shell(os.environ.get("END", ""))

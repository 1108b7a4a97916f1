"""An agent with a tool of its own, gated by grantgate.

grantgate serve --policy examples/outside &
SHOP_KEY=$(grantgate executor add shop) python3 examples/outside/refund.py ann@example.com 30
"""

import json
import os
import sys
import urllib.request
from pathlib import Path
from typing import Any

HOME = Path(os.environ.get("GRANTGATE_HOME", Path.home() / ".local/state/grantgate"))
# A proxy from the environment would be sent the keys.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def post(key: str, path: str, body: dict[str, Any]) -> dict[str, Any]:
    """Raises unless the broker answers 200."""
    url = (HOME / "endpoint").read_text().strip() + path
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Authorization": f"Bearer {key}"})
    with OPENER.open(request) as response:
        answer: dict[str, Any] = json.load(response)
    return answer


def refund(grant: str, args: dict[str, Any]) -> dict[str, Any]:
    """The executor's side. It acts only once the broker has spent the grant."""
    key = os.environ["SHOP_KEY"]
    spent = post(key, "/v1/redemptions", {"grant": grant, "tool": "refund", "args": args})
    print(f"refunded {args['amount']} to {args['customer']}")
    return post(key, f"/v1/redemptions/{spent['id']}/outcome", {"status": "succeeded", "result": {"ok": True}})


def main() -> int:
    """The host's and the agent's side."""
    session = post((HOME / "host.key").read_text().strip(), "/v1/sessions", {"name": "refunds"})
    args = {"customer": sys.argv[1], "amount": float(sys.argv[2])}
    answer = post(session["key"], "/v1/proposals", {"tool": "refund", "args": args})
    if answer["verdict"] == "granted":
        answer = refund(answer["grant"], args)
    print(answer["message"])
    return 0 if answer.get("status") == "succeeded" else 1


if __name__ == "__main__":
    sys.exit(main())

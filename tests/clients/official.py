"""Drives `grantgate mcp` with the official MCP client, and prints the revision that they agreed on."""

import asyncio
import os
import subprocess
import sys

from mcp import Client, StdioServerParameters


async def main(binary: str, mode: str) -> None:
    waiting: set[str] = set()

    async def approve(progress: float, total: float | None, message: str | None) -> None:
        if message and "grantgate open" in message and message not in waiting:
            waiting.add(message)
            words = [binary, "approve", message.split()[0], "--confirm", "ann@example.com"]
            subprocess.run(words, check=True, capture_output=True)

    async with Client(StdioServerParameters(command=binary, args=["mcp"], env=dict(os.environ)), mode=mode) as client:
        assert "fs_edit" in [tool.name for tool in (await client.list_tools()).tools]
        await client.call_tool("fs_edit", {"path": "README.md", "old": "hello", "new": "goodbye"})
        read = await client.call_tool("fs_read", {"path": "README.md"})
        assert read.content[0].text == "goodbye\n", read
        refused = await client.call_tool("fs_read", {"path": "../outside"})
        assert refused.is_error and refused.content[0].text.startswith("Nothing ran"), refused
        mail = {"to": "ann@example.com", "subject": "Hello", "body": "hi"}
        sent = await client.call_tool("mail_send", mail, read_timeout_seconds=30, progress_callback=approve)
        assert waiting and not sent.is_error, sent
        print(client.protocol_version)


asyncio.run(main(*sys.argv[1:]))

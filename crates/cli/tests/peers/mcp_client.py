"""Uses `errand mcp` with the official MCP client. Usage: COMMAND..."""

import asyncio
import contextlib
import sys

from mcp import Client, StdioServerParameters


async def main():
    async with Client(StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == ["script", "loud_one", "agent", "get_task", "cancel_task"], names
        assert (await client.call_tool("loud_one", {"message": "hi"})).content[0].text == "HI"
        assert (await client.call_tool("script", {"message": "reply hi"})).content[0].text == "hi"
        assert (await client.call_tool("agent", {"message": "hi"})).is_error

        asked = (await client.call_tool("script", {"message": "ask"})).structured_content
        assert (asked["state"], asked["text"]) == ("input required", "Which?"), asked
        answered = await client.call_tool("script", {"message": "blue", "task_id": asked["task_id"]})
        assert answered.content[0].text == "blue", answered

        progress = []

        async def on_progress(_progress, _total, message):
            progress.append(message)

        long = await client.call_tool("script", {"message": "slow 100"}, progress_callback=on_progress)
        assert (long.structured_content["state"], progress) == ("working", ["working"]), (long, progress)
        task = {"agent": "script", "task_id": long.structured_content["task_id"]}
        while long.structured_content["state"] == "working":
            long = await client.call_tool("get_task", task)
        assert long.content[0].text == "".join(f"{number}," for number in range(100)), long

        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(client.call_tool("script", {"message": "hold"}), 0.5)
        held = (await client.call_tool("script", {"message": "hold"})).structured_content
        canceled = await client.call_tool("cancel_task", {"agent": "script", "task_id": held["task_id"]})
        assert canceled.structured_content["state"] == "canceled" and not canceled.is_error, canceled


asyncio.run(main())

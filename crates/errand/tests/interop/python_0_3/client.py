"""Drives the scripted agent with the official SDK's client for A2A 0.3. Usage: URL JSONRPC."""

import asyncio
import sys
import uuid

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientJSONRPCError
from a2a.types import Message, MessageSendConfiguration, TaskIdParams, TaskQueryParams, TaskState


def message_of(parts, task_id=None):
    return Message(message_id=str(uuid.uuid4()), role="user", parts=parts, task_id=task_id)


def saying(text, task_id=None):
    return message_of([{"kind": "text", "text": text}], task_id)


def text_of(parts):
    return "".join(part.root.text for part in parts)


async def everything(events):
    return [event async for event in events]


async def refused(call, *codes):
    try:
        await call
    except A2AClientJSONRPCError as refusal:
        assert refusal.error.code in codes, refusal
        return
    raise AssertionError(f"expected one of {codes}")


async def main(url, binding):
    answered = asyncio.Event()

    async def on_response(_):
        answered.set()

    async with httpx.AsyncClient(event_hooks={"response": [on_response]}) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        blocking, streaming = [
            ClientFactory(ClientConfig(streaming=mode, httpx_client=http, supported_transports=[binding])).create(card)
            for mode in (False, True)
        ]
        await every_operation(blocking, streaming, answered)


async def every_operation(blocking, streaming, answered):
    message = message_of(
        [
            {"kind": "text", "text": "héllo\n日本語\u2028"},
            {"kind": "file", "file": {"bytes": "APv/", "name": "a.bin", "mimeType": "application/octet-stream"}},
            {"kind": "file", "file": {"uri": "https://files.invalid/a"}},
            {"kind": "data", "data": {"list": [1.5, None, "x"]}},
        ]
    )
    [(echoed, _)] = await everything(blocking.send_message(message))
    assert echoed.status.state == TaskState.completed
    assert echoed.artifacts[0].parts == message.parts
    assert await blocking.get_task(TaskQueryParams(id=echoed.id)) == echoed

    for client in (blocking, streaming):
        [reply] = await everything(client.send_message(saying("reply hi")))
        assert text_of(reply.parts) == "hi"

    [(asked, _)] = await everything(blocking.send_message(saying("ask")))
    assert (asked.status.state, text_of(asked.status.message.parts)) == (TaskState.input_required, "Which?")
    *_, (counted, last) = await everything(streaming.send_message(saying("chunks 3", asked.id)))
    assert (counted.id, text_of(counted.artifacts[0].parts)) == (asked.id, "0,1,2,")
    assert (last.status.state, last.final) == (TaskState.completed, True)
    history = (await blocking.get_task(TaskQueryParams(id=asked.id))).history
    assert [text_of(said.parts) for said in history[:3]] == ["ask", "Which?", "chunks 3"]
    assert (await blocking.get_task(TaskQueryParams(id=asked.id, history_length=1))).history == history[-1:]

    at_once = MessageSendConfiguration(blocking=False)
    [(held, _)] = await everything(blocking.send_message(saying("hold"), configuration=at_once))
    # A 0.3 subscription need not open with the task, so only the response's head shows that it has begun.
    answered.clear()
    subscription = asyncio.create_task(everything(streaming.resubscribe(TaskIdParams(id=held.id))))
    await asyncio.wait_for(answered.wait(), 10)
    await asyncio.sleep(0.1)  # Long enough for the server to send heartbeats.
    canceled = await blocking.cancel_task(TaskIdParams(id=held.id))
    assert canceled.status.state == TaskState.canceled
    *_, (_, last) = await subscription
    assert (last.status, last.final) == (canceled.status, True)

    await refused(blocking.get_task(TaskQueryParams(id="unknown")), -32001)
    await refused(blocking.cancel_task(TaskIdParams(id=echoed.id)), -32002)
    # 0.3 names no error for this: the SDK's server gives invalid params, and 1.0 unsupported operation.
    await refused(everything(streaming.resubscribe(TaskIdParams(id=held.id))), -32602, -32004)


asyncio.run(main(*sys.argv[1:]))

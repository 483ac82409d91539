"""The scripted agent on the official SDK's server for A2A 0.3. It prints its URL once it listens."""

import asyncio
import logging
import socket

import httpx
import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCard, Part, TextPart
from a2a.utils import new_agent_text_message, new_task


class Script(AgentExecutor):
    async def execute(self, context, event_queue):
        verb, _, rest = context.get_user_input().partition(" ")
        if verb == "reply":
            await event_queue.enqueue_event(new_agent_text_message(rest, context.context_id))
            return
        if context.current_task is None:
            await event_queue.enqueue_event(new_task(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if verb == "ask":
            await task.requires_input(task.new_agent_message([Part(TextPart(text="Which?"))]), final=True)
            return
        if verb == "hold":
            await asyncio.Event().wait()
        elif verb in ("chunks", "slow"):
            for number in range(int(rest)):
                if verb == "slow" and number > 0:
                    await asyncio.sleep(0.02)
                await task.add_artifact([Part(TextPart(text=f"{number},"))], "out", append=number > 0)
        else:
            await task.add_artifact(context.message.parts)
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


listener = socket.create_server(("127.0.0.1", 0))
url = f"http://127.0.0.1:{listener.getsockname()[1]}"
card = AgentCard(
    name="script",
    description="Does as it is told",
    version="1",
    url=f"{url}/",
    capabilities={"streaming": True, "push_notifications": True},
    default_input_modes=["*/*"],
    default_output_modes=["*/*"],
    skills=[{"id": "script", "name": "script", "description": "Does as it is told", "tags": ["test"]}],
)
hooks = InMemoryPushNotificationConfigStore()
sender = BasePushNotificationSender(httpx.AsyncClient(), hooks)
handler = DefaultRequestHandler(Script(), InMemoryTaskStore(), push_config_store=hooks, push_sender=sender)
app = A2AStarletteApplication(card, handler).build()
logging.disable(logging.ERROR)  # The SDK logs the requests that it refuses as errors.
print(url, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run(sockets=[listener])

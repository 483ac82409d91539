"""The scripted agent on the official SDK's server. It prints its URL once it listens."""

import asyncio
import logging
import socket

import grpc
import httpx
import uvicorn
from a2a.helpers.proto_helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCard, Part, a2a_pb2_grpc
from starlette.applications import Starlette


class Script(AgentExecutor):
    async def execute(self, context, event_queue):
        verb, _, rest = context.get_user_input().partition(" ")
        if verb == "reply":
            await event_queue.enqueue_event(new_text_message(rest, context_id=context.context_id))
            return
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if verb == "ask":
            await task.requires_input(task.new_agent_message([Part(text="Which?")]))
            return
        if verb == "hold":
            await asyncio.Event().wait()
        elif verb in ("chunks", "slow"):
            for number in range(int(rest)):
                if verb == "slow" and number > 0:
                    await asyncio.sleep(0.02)
                await task.add_artifact([Part(text=f"{number},")], "out", append=number > 0)
        else:
            await task.add_artifact(list(context.message.parts))
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def main():
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    grpc_server = grpc.aio.server()
    grpc_port = grpc_server.add_insecure_port("127.0.0.1:0")
    card = AgentCard(
        name="script",
        description="Does as it is told",
        version="1",
        supported_interfaces=[
            {"url": f"{url}/rpc", "protocol_binding": "JSONRPC", "protocol_version": "1.0"},
            {"url": f"{url}/rest", "protocol_binding": "HTTP+JSON", "protocol_version": "1.0"},
            {"url": f"127.0.0.1:{grpc_port}", "protocol_binding": "GRPC", "protocol_version": "1.0"},
        ],
        capabilities={"streaming": True, "push_notifications": True},
        default_input_modes=["*/*"],
        default_output_modes=["*/*"],
        skills=[{"id": "script", "name": "script", "description": "Does as it is told", "tags": ["test"]}],
    )
    hooks = InMemoryPushNotificationConfigStore()
    sender = BasePushNotificationSender(httpx.AsyncClient(), hooks)
    handler = DefaultRequestHandler(Script(), InMemoryTaskStore(), card, push_config_store=hooks, push_sender=sender)
    routes = [
        *create_agent_card_routes(card),
        *create_jsonrpc_routes(handler, "/rpc"),
        *create_rest_routes(handler, path_prefix="/rest"),
    ]
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), grpc_server)
    await grpc_server.start()
    print(url, flush=True)
    await uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="error")).serve([listener])


logging.disable(logging.ERROR)  # The SDK logs the requests that it refuses as errors.
asyncio.run(main())

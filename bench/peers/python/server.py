"""Bench agent on the Python SDK. Usage: PORT memory|FILE (gRPC listens on PORT+1)."""

import asyncio
import logging
import os
import sys
from typing import Any

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"  # read on import

import grpc
import uvicorn
import uvloop
from a2a.helpers.proto_helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import DatabaseTaskStore, InMemoryTaskStore, TaskStore, TaskUpdater
from a2a.types import AgentCard, Part, a2a_pb2_grpc
from sqlalchemy import event
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.applications import Starlette


class Bench(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message and context.task_id and context.context_id
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        parts = list(context.message.parts)
        match next((part.text for part in parts if part.text), "").split(" ", 3):
            case ["hold"]:
                await asyncio.Event().wait()
            case ["chunks", count, size]:
                last, text = int(count) - 1, "x" * int(size)
                for i in range(last + 1):
                    await task.add_artifact([Part(text=text)], "out", append=i > 0, last_chunk=i == last)
            case ["slow", count, size, millis]:
                last, width, pause = int(count) - 1, int(size), int(millis) / 1000
                for i in range(last + 1):
                    await asyncio.sleep(pause)
                    await task.add_artifact([Part(text=f"{i:0{width}}")], "out", append=i > 0, last_chunk=i == last)
            case ["ask"]:
                await task.requires_input(task.new_agent_message([Part(text="More?")]))
                return
            case _:
                await task.add_artifact(parts, "out", last_chunk=True)
        await task.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id and context.context_id
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def open_store(name: str) -> TaskStore:
    if name == "memory":
        return InMemoryTaskStore(use_copying=False)
    # The SDK sets no pragmas; these match the other SQLite peers. One connection avoids "database is locked".
    engine = create_async_engine(f"sqlite+aiosqlite:///{name}", pool_size=1, max_overflow=0)

    @event.listens_for(engine.sync_engine, "connect")
    def pragmas(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=NORMAL")

    return DatabaseTaskStore(engine)


async def main(port: int, store_name: str) -> None:
    urls = {
        "JSONRPC": f"http://127.0.0.1:{port}/jsonrpc",
        "HTTP+JSON": f"http://127.0.0.1:{port}/rest",
        "GRPC": f"127.0.0.1:{port + 1}",
    }
    interfaces = [{"url": u, "protocol_binding": b, "protocol_version": "1.0"} for b, u in urls.items()]
    old = {"url": f"http://127.0.0.1:{port}/v03", "protocol_binding": "JSONRPC", "protocol_version": "0.3"}
    card = AgentCard(
        name="bench",
        description="bench agent",
        version="1",
        supported_interfaces=[*interfaces, old],
        capabilities={"streaming": True},
        default_input_modes=["*/*"],
        default_output_modes=["*/*"],
        skills=[{"id": "bench", "name": "bench", "description": "bench", "tags": ["bench"]}],
    )
    store = open_store(store_name)
    if isinstance(store, DatabaseTaskStore):
        await store.initialize()
    handler = DefaultRequestHandler(Bench(), store, card)

    server = grpc.aio.server()
    server.add_insecure_port(urls["GRPC"])
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)  # type: ignore[no-untyped-call]
    await server.start()

    routes = create_jsonrpc_routes(handler, "/jsonrpc") + create_agent_card_routes(card)
    # 0.3 has the last route, so that calls in 1.0 pay nothing for it.
    old_routes = create_jsonrpc_routes(handler, "/v03", enable_v0_3_compat=True)
    app = Starlette(routes=[*routes, *create_rest_routes(handler, path_prefix="/rest"), *old_routes])
    config = uvicorn.Config(app, host="127.0.0.1", port=port, http="httptools", access_log=False, log_level="error")
    await uvicorn.Server(config).serve()


logging.disable(logging.WARNING)
uvloop.run(main(int(sys.argv[1]), sys.argv[2]))

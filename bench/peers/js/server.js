// Bench agent on the JavaScript SDK. Usage: PORT memory|FILE (gRPC listens on PORT+1).

import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { AgentCard, Role, TaskState } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { DatabaseTaskStore } from "@a2a-js/sdk/server/database";
import { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import { A2AService, grpcService } from "@a2a-js/sdk/server/grpc";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import Database from "better-sqlite3";
import express from "express";
import { Kysely, SqliteDialect } from "kysely";

const port = Number(process.argv[2]);
/** @type {Map<string, () => void>} What stops each task that can be canceled. */
const held = new Map();
/** @param {TaskState} state @param {object} [message] */
const status = (state, message) => ({ state, message, timestamp: new Date().toISOString() });
/** @param {string} value */
const textPart = (value) => ({ content: { $case: "text", value } });
/** @param {object[]} parts */
const artifact = (parts) => ({ artifactId: "out", name: "", description: "", parts, extensions: [] });

/** @type {import('@a2a-js/sdk/server').AgentExecutor} */
const executor = {
  async execute({ taskId, contextId, userMessage, task }, bus) {
    const update = (state, message) =>
      bus.publish(AgentEvent.statusUpdate({ taskId, contextId, status: status(state, message) }));
    const emit = (parts, append, lastChunk) =>
      bus.publish(AgentEvent.artifactUpdate({ taskId, contextId, artifact: artifact(parts), append, lastChunk }));

    const submitted = status(TaskState.TASK_STATE_SUBMITTED);
    bus.publish(
      AgentEvent.task(task ?? { id: taskId, contextId, status: submitted, artifacts: [], history: [userMessage] }),
    );
    update(TaskState.TASK_STATE_WORKING);
    const text = userMessage.parts.find((part) => part.content?.$case === "text")?.content.value ?? "";
    if (text === "hold") {
      await new Promise((resolve) => held.set(taskId, resolve));
      return update(TaskState.TASK_STATE_CANCELED);
    }
    if (text === "ask") {
      const question = {
        messageId: randomUUID(),
        taskId,
        contextId,
        role: Role.ROLE_AGENT,
        parts: [textPart("More?")],
      };
      return update(TaskState.TASK_STATE_INPUT_REQUIRED, question);
    }
    if (text.startsWith("chunks ")) {
      const [, count, size] = text.split(" ").map(Number);
      const value = "x".repeat(size);
      for (let i = 0; i < count; i++) emit([textPart(value)], i > 0, i + 1 === count);
    } else if (text.startsWith("slow ")) {
      const [, count, size, millis] = text.split(" ").map(Number);
      held.set(taskId, () => {});
      for (let i = 0; i < count; i++) {
        await sleep(millis);
        if (!held.has(taskId)) return update(TaskState.TASK_STATE_CANCELED);
        emit([textPart(String(i).padStart(size, "0"))], i > 0, i + 1 === count);
      }
      held.delete(taskId);
    } else {
      emit(userMessage.parts, false, true);
    }
    update(TaskState.TASK_STATE_COMPLETED);
  },
  async cancelTask(taskId) {
    held.get(taskId)?.();
    held.delete(taskId);
  },
};

/** @param {string} name */
function openStore(name) {
  if (name === "memory") return new InMemoryTaskStore();
  execFileSync(`${import.meta.dirname}/node_modules/.bin/a2a-db`, ["upgrade", "--url", `sqlite:${name}`]);
  // The SDK sets no pragmas; these match the other SQLite peers.
  const database = new Database(name);
  database.pragma("journal_mode = WAL");
  database.pragma("synchronous = NORMAL");
  return new DatabaseTaskStore(new Kysely({ dialect: new SqliteDialect({ database }) }));
}

const urls = {
  JSONRPC: `http://127.0.0.1:${port}/jsonrpc`,
  "HTTP+JSON": `http://127.0.0.1:${port}/rest`,
  GRPC: `127.0.0.1:${port + 1}`,
};
const card = AgentCard.fromJSON({
  name: "bench",
  description: "bench agent",
  version: "1",
  supportedInterfaces: [
    ...Object.entries(urls).map(([protocolBinding, url]) => ({ url, protocolBinding, protocolVersion: "1.0" })),
    { url: `http://127.0.0.1:${port}/v03`, protocolBinding: "JSONRPC", protocolVersion: "0.3" },
  ],
  capabilities: { streaming: true },
  defaultInputModes: ["*/*"],
  defaultOutputModes: ["*/*"],
  skills: [{ id: "bench", name: "bench", description: "bench", tags: ["bench"] }],
});
const requestHandler = new DefaultRequestHandler(card, openStore(process.argv[3]), executor);
const options = { requestHandler, userBuilder: UserBuilder.noAuthentication };

const grpc = new Server();
grpc.addService(A2AService, grpcService(options));
grpc.bindAsync(urls.GRPC, ServerCredentials.createInsecure(), (error) => {
  if (error) throw error;
  express()
    .disable("etag")
    .use(express.json({ limit: "32mb" })) // the SDK's own parser stops at 100 kB
    .use("/jsonrpc", jsonRpcHandler(options))
    .use("/rest", restHandler(options))
    .use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }))
    .use("/v03", jsonRpcHandler({ ...options, legacyCompat: { enabled: true } })) // last, so that 1.0 pays nothing
    .listen(port, "127.0.0.1");
});

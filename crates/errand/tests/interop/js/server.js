// The scripted agent on the official SDK's server. It prints its URL once it listens.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { AgentCard, Message, Part, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import { A2AService, grpcService } from "@a2a-js/sdk/server/grpc";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import express from "express";

const status = (state, message) => ({ state: `TASK_STATE_${state}`, message, timestamp: new Date().toISOString() });

// What cancels the latest turn of each task, by the task's id.
const cancelers = new Map();

async function execute({ taskId, contextId, userMessage, task }, bus) {
  const saying = (text) => ({ messageId: randomUUID(), contextId, role: "ROLE_AGENT", parts: [{ text }] });
  const become = (state, message) => {
    const event = { taskId, contextId, status: status(state, message) };
    bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON(event)));
  };
  const write = (parts, append) => {
    const event = { taskId, contextId, artifact: { artifactId: "out", parts }, append };
    bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON(event)));
  };

  const parts = userMessage.parts.map(Part.toJSON);
  const [verb, ...rest] = (parts.find((part) => part.text)?.text ?? "").split(" ");
  if (verb === "reply") return bus.publish(AgentEvent.message(Message.fromJSON(saying(rest.join(" ")))));

  // The SDK wants a task as the first event of every turn.
  const submitted = Task.fromJSON({ id: taskId, contextId, status: status("SUBMITTED") });
  bus.publish(AgentEvent.task(task ?? { ...submitted, history: [userMessage] }));
  become("WORKING");
  cancelers.set(taskId, new AbortController());
  const { signal } = cancelers.get(taskId);
  signal.addEventListener("abort", () => become("CANCELED"));
  if (verb === "ask") return become("INPUT_REQUIRED", { ...saying("Which?"), taskId });
  if (verb === "hold") return once(signal, "abort");
  if (verb === "chunks" || verb === "slow") {
    for (let number = 0; number < Number(rest[0]); number++) {
      if (verb === "slow" && number > 0) await sleep(20);
      if (signal.aborted) return;
      write([{ text: `${number},` }], number > 0);
    }
  } else {
    write(parts, false);
  }
  become("COMPLETED");
}

const app = express();
const listener = app.listen(0, "127.0.0.1");
await once(listener, "listening");
const url = `http://127.0.0.1:${listener.address().port}`;
const grpc = new Server();
const grpcPort = await promisify(grpc.bindAsync).call(grpc, "127.0.0.1:0", ServerCredentials.createInsecure());

const card = AgentCard.fromJSON({
  name: "script",
  description: "Does as it is told",
  version: "1",
  supportedInterfaces: [
    { url: `${url}/rpc`, protocolBinding: "JSONRPC", protocolVersion: "1.0" },
    { url: `${url}/rest`, protocolBinding: "HTTP+JSON", protocolVersion: "1.0" },
    { url: `127.0.0.1:${grpcPort}`, protocolBinding: "GRPC", protocolVersion: "1.0" },
  ],
  capabilities: { streaming: true, pushNotifications: true },
  defaultInputModes: ["*/*"],
  defaultOutputModes: ["*/*"],
  skills: [{ id: "script", name: "script", description: "Does as it is told", tags: ["test"] }],
});
const cancelTask = async (taskId) => cancelers.get(taskId)?.abort();
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), { execute, cancelTask });
const options = { requestHandler, userBuilder: UserBuilder.noAuthentication };
grpc.addService(A2AService, grpcService(options));
app.use("/rpc", jsonRpcHandler(options));
app.use("/rest", restHandler(options));
app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
console.error = () => {}; // The SDK logs the requests that it refuses as errors.
console.log(url);
console.info = () => {}; // It reports each notification.

// Reads server-sent events from a response, since EventSource can send neither a body nor credentials.

/** Gives each event's data. @param {ReadableStream<Uint8Array>} body */
export async function* eventsOf(body) {
  const [reader, decoder] = [body.getReader(), new TextDecoder()];
  /** @type {string[]} */
  let data = [];
  let partial = "";
  try {
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
      // Only what is new is searched, so a long line costs linear time.
      const lines = decoder.decode(read.value, { stream: true }).split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop() ?? "";
      for (const line of lines) {
        if (line.startsWith("data:")) data.push(line.slice(5).trim());
        if ((line === "" || line === "\r") && data.length > 0) {
          yield data.join("\n");
          data = [];
        }
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

// Verifies a card with the official SDK, and prints it signed by that. Usage: CARD KEY_SET PRIVATE_KEY ALGORITHM.

import { createPrivateKey } from "node:crypto";
import { AgentCard, generateAgentCardSignature, verifyAgentCardSignature } from "@a2a-js/sdk";
import { DefaultAgentCardResolver } from "@a2a-js/sdk/client";

const [given, keySet, privateKey, alg] = process.argv.slice(2);
console.debug = () => {}; // It reports each signature that is not in its form.
const resolver = new DefaultAgentCardResolver({ fetchImpl: async () => new Response(given) });
const card = await resolver.resolve("http://127.0.0.1");
await verifyAgentCardSignature(async (kid) => JSON.parse(keySet).keys.find((key) => key.kid === kid))(card);
const sign = generateAgentCardSignature(createPrivateKey(privateKey), { alg, kid: "theirs", typ: "JOSE" });
console.log(JSON.stringify(AgentCard.toJSON(await sign({ ...AgentCard.fromJSON(card), signatures: [] }))));

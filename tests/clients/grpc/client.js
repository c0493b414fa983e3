// Finds the capability for an intent and calls it, on code generated from proto/.
// Usage: node client.js INTENT ARGUMENTS [IDEMPOTENCY_KEY], with REACH_URL and REACH_API_KEY set.
import { toJsonString } from "@bufbuild/protobuf";
import { Code, ConnectError, createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";

import { Outcome, ResultSchema } from "./gen/agent_reach/v1/call_pb.js";
import { ExecutorService } from "./gen/agent_reach/v1/executor_pb.js";
import { RegistryService } from "./gen/agent_reach/v1/registry_pb.js";
import { RouterService } from "./gen/agent_reach/v1/router_pb.js";

const [intent, args, idempotencyKey] = process.argv.slice(2);
const login = {
  headers: { authorization: `Bearer ${process.env.REACH_API_KEY}` },
  timeoutMs: 30_000,
};
const connect = (service, address) =>
  createClient(service, createGrpcTransport({ baseUrl: `http://${address}` }));

try {
  const { members } = await connect(RegistryService, process.env.REACH_URL).listMembers({}, login);
  const where = (name) => members.find((member) => member.services.includes(name)).address;
  const found = await connect(RouterService, where("router")).route({ intent }, login);
  if (!found.match) throw new ConnectError(found.message, Code.NotFound);

  const call = { name: found.match, arguments: args, env: found.env, intent, idempotencyKey };
  const { result } = await connect(ExecutorService, where("executor")).invoke({ call }, login);
  console.log(toJsonString(ResultSchema, result));
  process.exitCode = result.outcome === Outcome.OK ? 0 : 1;
} catch (error) {
  console.error(ConnectError.from(error).message);
  process.exitCode = 1;
}

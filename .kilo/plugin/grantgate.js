// Tells `grantgate host` what happens in each chat. It holds no key and decides nothing: an error from
// the command, or a command that cannot run, blocks the tool.

import { execFile } from "node:child_process";

/**
 * @typedef {{ sessionID: string, tool: string }} Call
 * @typedef {{ type: string, text?: string, synthetic?: boolean }} Part
 * @typedef {{ throwOnError: true }} Strict
 * @typedef {object} Client
 * @property {{ get: Ask<{ parentID?: string }>, messages: Ask<{ info: { role: string } }[]> }} session
 * @property {{ status(request: Strict): Promise<{ data: object }> }} mcp
 */

/** @template Data @typedef {(request: Strict & { path: { id: string } }) => Promise<{ data: Data }>} Ask */

/** @param {{ client: Client, directory: string }} kilo */
export const Grantgate = async ({ client, directory }) => {
  /** @type {Map<string, string>} The agent of each chat. */
  const agents = new Map();
  /** @type {Map<string, string>} What the person typed after a slash command, whose template is not their words. */
  const commands = new Map();
  /** @type {Map<string, Promise<string>>} What each chat's last turn changed, if it is a subagent's. */
  const endings = new Map();

  /** @type {Map<string, boolean>} Whether the model had spoken in a chat before it was first seen here, as in a fork. */
  const pasts = new Map();

  /** @param {string} id */
  const parentOf = async (id) => (await client.session.get({ path: { id }, throwOnError: true })).data.parentID;

  /** @type {(id: string) => Promise<object>} */
  const chatOf = async (id) => {
    const parent = await parentOf(id);
    if (!pasts.has(id)) {
      const { data } = await client.session.messages({ path: { id }, throwOnError: true });
      pasts.set(
        id,
        data.some(({ info }) => info.role === "assistant"),
      );
    }
    return { id, agent: agents.get(id), has_past: pasts.get(id), parent: parent && (await chatOf(parent)) };
  };

  /** @type {(id: string, event: object) => Promise<{ ticket?: string, report?: string }>} */
  const host = async (id, event) => {
    const input = JSON.stringify({ workspace: directory, chat: await chatOf(id), event });
    return new Promise((resolve, reject) => {
      const child = execFile("grantgate", ["host"], { timeout: 60_000 }, (error, out, complaint) =>
        error ? reject(new Error(complaint || `Nothing ran: cannot run grantgate (${error.message})`)) : resolve(out),
      );
      child.stdin?.on("error", () => {}).end(input);
    }).then(JSON.parse);
  };

  /** @param {string} id */
  const end = (id) => {
    const ending =
      endings.get(id) ??
      host(id, { end: {} }).then(
        ({ report }) => report ?? "",
        (error) => `grantgate cannot list what this task changed: ${error.message}`,
      );
    endings.set(id, ending);
    return ending;
  };

  return {
    /** @type {(input: { sessionID: string, arguments: string }) => Promise<void>} */
    "command.execute.before": async (input) => void commands.set(input.sessionID, input.arguments),

    /** @type {(input: { sessionID: string }, output: { message: { agent: string }, parts: Part[] }) => Promise<void>} */
    "chat.message": async ({ sessionID }, output) => {
      agents.set(sessionID, output.message.agent);
      endings.delete(sessionID);
      const command = commands.get(sessionID);
      commands.delete(sessionID);
      const parts = output.parts.map(({ type, text, synthetic }) => ({ type, text, synthetic }));
      // Lost words only narrow what is granted, and the first tool call will say what is wrong.
      await host(sessionID, { message: { parts, command } }).catch(() => {});
    },

    /** @type {(call: Call, output: { args: Record<string, string | undefined> }) => Promise<void>} */
    "tool.execute.before": async ({ sessionID, tool }, { args }) => {
      if (tool === "task") {
        const owner = args.task_id ? ((await parentOf(args.task_id).catch(() => "")) ?? "") : sessionID;
        await host(sessionID, { task: { agent: args.subagent_type, prompt: args.prompt, owner } });
      } else if (tool !== "todowrite") {
        const servers = Object.keys((await client.mcp.status({ throwOnError: true })).data);
        args._grantgate = (await host(sessionID, { tool: { name: tool, servers } })).ticket;
      }
    },

    /** @type {(call: Call, result?: { output: string, metadata?: { sessionId?: string, background?: boolean } }) => Promise<void>} */
    "tool.execute.after": async ({ tool }, result) => {
      if (tool === "task" && result?.metadata?.sessionId && !result.metadata.background) {
        result.output += `\n\n${await end(result.metadata.sessionId)}`;
      }
    },

    // A task that fails or is stopped has no result, and must still give up its place.
    /** @type {(input: { event: { type: string, properties: { sessionID: string } } }) => Promise<void>} */
    event: async ({ event }) => {
      if (event.type === "session.idle") await end(event.properties.sessionID);
    },
  };
};

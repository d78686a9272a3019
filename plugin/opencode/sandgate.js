// Sandgate's plugin for OpenCode 1 and 2. `sandgate install` copies it here, and `sandgate uninstall` removes it.
import { execFile } from "node:child_process";

const HOOK = "@HOOK@";
const TIMEOUT_MS = 30_000;

// Resolves to the hook's answer. Any failure rejects, and so blocks the call.
function callHook(payload) {
  return new Promise((resolve, reject) => {
    const options = { cwd: "/", timeout: TIMEOUT_MS, killSignal: "SIGKILL", maxBuffer: 64 << 20 };
    // The user and the project may each have a copy, and the daemon tells them apart by its address.
    const child = execFile(HOOK, ["opencode", import.meta.url], options, (error, stdout, stderr) => {
      try {
        if (error) throw error;
        resolve(stdout ? JSON.parse(stdout).hookSpecificOutput : {});
      } catch (cause) {
        const advice = `Install Sandgate again, or remove ${new URL(import.meta.url).pathname}`;
        reject(new Error(stderr?.trim() || `sandgate: blocked: the hook failed (${cause.message}). ${advice}`));
      }
    });
    child.stdin.on("error", () => {}); // The exit status tells.
    child.stdin.end(JSON.stringify(payload));
  });
}

// The sessions of one project folder.
function sessions(directory) {
  const greetings = new Map();
  const send = (event, session, fields) =>
    callHook({ hook_event_name: event, session_id: session, cwd: directory, ...fields });
  const end = (session) => {
    greetings.delete(session);
    return send("SessionEnd", session).catch(() => {});
  };
  return {
    end,
    endAll: () => Promise.all([...greetings.keys()].map(end)),
    async greeting(session) {
      if (!greetings.has(session)) greetings.set(session, send("SessionStart", session).catch(() => ({})));
      return (await greetings.get(session)).additionalContext;
    },
    // Resolves to the command to run. Each rule is [tool, pattern, action], and the last that matches wins.
    async route(session, call, input, rules) {
      const fields = { tool_name: "bash", tool_use_id: call, tool_input: input, rules };
      const answer = await send("PreToolUse", session, fields);
      if (answer.permissionDecision === "deny") throw new Error(answer.permissionDecisionReason);
      return (answer.updatedInput ?? input).command;
    },
  };
}

// OpenCode 1.
async function server({ directory, client }) {
  const project = sessions(directory);
  const agents = new Map();
  async function rules(id) {
    const [all, session] = await Promise.all([client.app.agents(), client.session.get({ path: { id } })]);
    const agent = all.data.find(({ name }) => name === (agents.get(id) ?? session.data.agent));
    return [...agent.permission, ...(session.data.permission ?? [])].map((r) => [r.permission, r.pattern, r.action]);
  }
  return {
    "chat.params": async ({ sessionID, message }) => {
      agents.set(sessionID, message.agent);
    },
    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      const text = sessionID && (await project.greeting(sessionID));
      if (text) system.push(text);
    },
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      if (tool === "bash") args.command = await project.route(sessionID, callID, args, await rules(sessionID));
    },
    event: async ({ event }) => {
      if (event.type === "session.deleted") await project.end(event.properties.info.id);
    },
    dispose: project.endAll,
  };
}

// OpenCode 2.
async function setup(context) {
  if (!context.location) return; // OpenCode 1 calls this too, with no tools to hook.
  const project = sessions(context.location.directory);
  async function rules({ agent: agentID, sessionID }) {
    const [agent, session] = await Promise.all([context.agent.get({ agentID }), context.session.get({ sessionID })]);
    return [...agent.data.permissions, ...(session.permissions ?? [])].map((r) => [r.action, r.resource, r.effect]);
  }
  await context.tool.hook("execute.before", async (call) => {
    // It takes `bash` as a misspelling of `shell`.
    if (call.tool !== "shell" && call.tool !== "bash") return;
    const command = await project.route(call.sessionID, call.id, call.input, await rules(call));
    call.input = { ...call.input, command };
  });
  await context.session.hook("context", async ({ sessionID, system }) => {
    const text = await project.greeting(sessionID);
    if (text) system.push({ type: "text", text });
  });
  return project.endAll;
}

export default { id: "sandgate", server, setup };

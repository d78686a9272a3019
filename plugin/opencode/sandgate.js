// Sandgate's plugin for OpenCode 1 and 2. `sandgate install` copies it here, and `sandgate uninstall` removes it.
import { execFile } from "node:child_process";

const HOOK = "@HOOK@";
const FILE_TOOLS = "@FILE_TOOLS@";
// OpenCode applies its rules to the routed form. The hook starts it like this if they allow the original.
const ALLOWED = "@ALLOWED@";
const TIMEOUT_MS = 30_000;

// Resolves to the hook's answer. Any failure rejects, and so blocks the call.
function callHook(payload) {
  return new Promise((resolve, reject) => {
    const options = { cwd: "/", timeout: TIMEOUT_MS, killSignal: "SIGKILL", maxBuffer: 64 << 20 };
    // The user and the project may each have a copy, and the daemon tells them apart by its address.
    const child = execFile(HOOK, ["opencode", import.meta.url], options, (error, stdout, stderr) => {
      try {
        if (error) throw error;
        resolve(stdout ? JSON.parse(stdout) : {});
      } catch (cause) {
        const advice = `Install Sandgate again, or remove ${new URL(import.meta.url).pathname}`;
        reject(new Error(stderr?.trim() || `sandgate: blocked: the hook failed (${cause.message}). ${advice}`));
      }
    });
    child.stdin.on("error", () => {}); // The exit status tells.
    child.stdin.end(JSON.stringify(payload));
  });
}

// The sessions of one project folder, in that major version of OpenCode. `show` puts a line before the user.
function sessions(opencode, directory, show = () => {}) {
  const greetings = new Map();
  const notes = new Map(); // What the model is told during a turn, by session.
  const awaited = new Set(); // The shell calls for which the log wants to hear that they ran.
  async function send(event, session, fields) {
    const answer = await callHook({ hook_event_name: event, session_id: session, cwd: directory, opencode, ...fields });
    if (answer.systemMessage) show(answer.systemMessage);
    return answer.hookSpecificOutput ?? {};
  }
  const notify = (...call) => send(...call).catch(() => ({}));
  async function ask(session, fields) {
    const answer = await send("PreToolUse", session, fields);
    if (answer.permissionDecision === "deny") throw new Error(answer.permissionDecisionReason);
    return answer;
  }
  const end = (session) => {
    greetings.delete(session);
    notes.delete(session);
    return notify("SessionEnd", session);
  };
  const greeting = (session) => {
    if (!greetings.has(session)) greetings.set(session, notify("SessionStart", session));
    return greetings.get(session);
  };
  const described = (tool, call, input) => ({ tool_name: tool, tool_use_id: call, tool_input: input });
  return {
    end,
    endAll: () => Promise.all([...greetings.keys()].map(end)),
    context: async (session) => [(await greeting(session)).additionalContext, notes.get(session)].filter(Boolean),
    async prompted(session, prompt) {
      await greeting(session);
      notes.set(session, (await notify("UserPromptSubmit", session, { prompt })).additionalContext);
    },
    async stopped(session) {
      if (notes.delete(session)) await notify("Stop", session);
    },
    // Resolves to the command to run. Each rule is [tool, pattern, action], and the last that matches wins.
    // A daemon of Sandgate 0.1, which may still serve after an upgrade, reads `permission` instead.
    async route(session, call, input, rules, permission) {
      const answer = await ask(session, { ...described("bash", call, input), rules, permission });
      if (answer.awaited) awaited.add(call);
      return (answer.updatedInput ?? input).command;
    },
    async guard(session, tool, call, input) {
      if (Object.hasOwn(FILE_TOOLS, tool)) await ask(session, described(tool, call, input));
    },
    async finished(session, tool, call, input, failed) {
      if (awaited.delete(call) && !failed) await notify("CommandRan", session, { tool_use_id: call });
      const event = failed ? "PostToolUseFailure" : "PostToolUse";
      if (FILE_TOOLS[tool] === "write") await notify(event, session, described(tool, call, input));
    },
  };
}

// OpenCode 1.
async function server({ directory, client }) {
  const toast = (message) => client.tui.showToast({ body: { message, variant: "info" } }).catch(() => {});
  const project = sessions(1, directory, toast);
  const agents = new Map();
  let configured;
  async function rules(id) {
    const [all, session] = await Promise.all([client.app.agents(), client.session.get({ path: { id } })]);
    const agent = all.data.find(({ name }) => name === (agents.get(id) ?? session.data.agent));
    return [...agent.permission, ...(session.data.permission ?? [])].map((r) => [r.permission, r.pattern, r.action]);
  }
  return {
    // The last rule that matches wins, so each list that allows a command gets one more.
    config: async (config) => {
      configured = structuredClone(config.permission);
      for (const { permission } of [config, ...Object.values(config.agent ?? {})]) {
        const listed = typeof permission?.bash === "object" ? Object.values(permission.bash) : [];
        if (listed.includes("allow")) permission.bash[`${ALLOWED}*`] = "allow";
      }
    },
    "chat.params": async ({ sessionID, message }) => {
      agents.set(sessionID, message.agent);
    },
    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      if (sessionID) system.push(...(await project.context(sessionID)));
    },
    "chat.message": async ({ sessionID: id }, { parts }) => {
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic).map((part) => part.text);
      // A subagent's prompt is not the user's.
      const session = await client.session.get({ path: { id } }).catch(() => ({}));
      if (!session.data?.parentID) await project.prompted(id, typed.join("\n"));
    },
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      if (tool === "bash") args.command = await project.route(sessionID, callID, args, await rules(sessionID), configured);
      else await project.guard(sessionID, tool, callID, args);
    },
    "tool.execute.after": ({ tool, sessionID, callID, args }) => project.finished(sessionID, tool, callID, args),
    event: async ({ event }) => {
      if (event.type === "session.idle") await project.stopped(event.properties.sessionID);
      if (event.type === "session.deleted") await project.end(event.properties.info.id);
    },
    dispose: project.endAll,
  };
}

// OpenCode 2.
async function setup(context) {
  if (!context.location) return; // OpenCode 1 calls this too, with no tools to hook.
  const project = sessions(2, context.location.directory);
  async function rules({ agent: agentID, sessionID }) {
    const [agent, session] = await Promise.all([context.agent.get({ agentID }), context.session.get({ sessionID })]);
    return [...agent.data.permissions, ...(session.permissions ?? [])].map((r) => [r.action, r.resource, r.effect]);
  }
  async function allowRouted(sessionID) {
    const rule = { action: "shell", resource: `${ALLOWED}*`, effect: "allow" };
    const permissions = (await context.session.get({ sessionID })).permissions ?? [];
    if (permissions.some(({ resource }) => resource === rule.resource)) return;
    await context.session.update({ sessionID, permissions: [...permissions, rule] });
  }
  await context.tool.hook("execute.before", async (call) => {
    // It takes `bash` as a misspelling of `shell`.
    if (call.tool !== "shell" && call.tool !== "bash") {
      return project.guard(call.sessionID, call.tool, call.id, call.input);
    }
    const command = await project.route(call.sessionID, call.id, call.input, await rules(call));
    if (command.startsWith(ALLOWED)) await allowRouted(call.sessionID);
    call.input = { ...call.input, command };
  });
  await context.session.hook("context", async ({ sessionID, system }) => {
    for (const text of await project.context(sessionID)) system.push({ type: "text", text });
  });
  await context.tool.hook("execute.after", (call) =>
    project.finished(call.sessionID, call.tool, call.id, call.input, call.status === "error"),
  );
  await context.session.hook("prompt", async ({ sessionID, prompt }) => {
    const session = await context.session.get({ sessionID }).catch(() => ({}));
    if (!session.parentID) await project.prompted(sessionID, prompt.text);
  });
  await context.session.hook("experimental.idle", ({ sessionID }) => project.stopped(sessionID));
  return project.endAll;
}

export default { id: "sandgate", server, setup };

// Sandgate's plugin for OpenCode. `sandgate install` copies it here, and `sandgate uninstall` removes it.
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

export const Sandgate = async ({ directory }) => {
  const greetings = new Map();
  let permission;
  const send = (event, session, fields) =>
    callHook({ hook_event_name: event, session_id: session, cwd: directory, ...fields });
  const start = (session) => {
    if (!greetings.has(session)) greetings.set(session, send("SessionStart", session).catch(() => ({})));
    return greetings.get(session);
  };
  const end = (session) => {
    greetings.delete(session);
    return send("SessionEnd", session).catch(() => {});
  };

  return {
    config: async (config) => {
      permission = config.permission;
    },
    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      const text = sessionID && (await start(sessionID)).additionalContext;
      if (text) system.push(text);
    },
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      if (tool !== "bash") return;
      const call = { tool_name: tool, tool_use_id: callID, tool_input: args, permission };
      const answer = await send("PreToolUse", sessionID, call);
      if (answer.permissionDecision === "deny") throw new Error(answer.permissionDecisionReason);
      if (answer.updatedInput) args.command = answer.updatedInput.command;
    },
    event: async ({ event }) => {
      if (event.type === "session.deleted") await end(event.properties.info.id);
    },
    dispose: () => Promise.all([...greetings.keys()].map(end)),
  };
};

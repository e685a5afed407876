// Drives the official clients. Each line of input is an action, with the response that its request
// gets. Each line of output is what the client then holds.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import { MessageSchema } from "@ag-ui/core/schemas";
import { AbstractChat, DefaultChatTransport, validateUIMessages } from "ai";

let action, seen;
console.warn = console.error = (...words) => seen.warnings.push(words.join(" "));
const fetch = async () => new Response(action.body, { headers: action.headers });

function aiSdk(messages) {
  const state = {
    status: "ready",
    messages,
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    snapshot: (thing) => structuredClone(thing),
  };
  const chat = new (class extends AbstractChat {})({
    state,
    transport: new DefaultChatTransport({ fetch }),
    onData: ({ data }) => seen.notices.push(data),
    onToolCall: ({ toolCall }) => void seen.toRun.push(toolCall.toolCallId),
    onError: (error) => (seen.error = error.message),
    onFinish: ({ finishReason }) => (seen.ending = finishReason ?? null),
  });
  return {
    send: ({ key, text }) => chat.sendMessage({ id: key, parts: [{ type: "text", text }] }),
    async answer({ answers }) {
      for (const id in answers) await chat.addToolApprovalResponse({ id, approved: answers[id] });
      await chat.sendMessage();
    },
    rejoin: () => chat.resumeStream(),
    messages: async () => (await validateUIMessages({ messages: chat.messages }), chat.messages),
  };
}

function agUi(initialMessages) {
  const agent = new HttpAgent({ url: "/", threadId: "s", initialMessages, fetch });
  agent.subscribe({
    onCustomEvent: ({ event }) => void (event.name === "notice" && seen.notices.push(event.value)),
    onRunErrorEvent: ({ event }) => void (seen.error = event.message),
    onRunFinishedEvent({ event, pendingToolCallIds = [] }) {
      seen.ending = event.outcome.type;
      seen.toRun.push(...pendingToolCallIds);
    },
  });
  const resolved = ([interruptId, approved]) => ({ interruptId, status: "resolved", payload: { approved } });
  const run = (resume) => agent.runAgent({ runId: "run", resume });
  return {
    send: ({ key, text }) => (agent.addMessage({ id: key, role: "user", content: text }), run()),
    answer: ({ answers }) => run(Object.entries(answers).map(resolved)),
    rejoin: () => run(),
    messages: () => agent.messages.map((message) => MessageSchema.parse(message)),
  };
}

const clients = [];
for await (const line of createInterface({ input: process.stdin })) {
  action = JSON.parse(line);
  seen = { notices: [], toRun: [], warnings: [], error: null, ending: null };
  try {
    if (action.do === "open") {
      seen.client = clients.push({ ai_sdk: aiSdk, ag_ui: agUi }[action.protocol](action.messages)) - 1;
    } else {
      await clients[action.client][action.do](action);
      seen.messages = await clients[action.client].messages();
    }
  } catch (error) {
    seen.warnings.push(String(error));
  }
  process.stdout.write(JSON.stringify(seen) + "\n");
}

// A small AG-UI client. All text enters the page as text nodes, never as markup.
const $ = (id) => document.getElementById(id);
const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
const NOTICES = {
  retrying: "Trying the model again…",
  compacting: "Summarising the chat so far…",
  "provider-changed": "Another model is taking over…",
};
const ENDINGS = { paused: "Waiting for your answer.", stopped: "Stopped.", incomplete: "The answer was cut short." };

const chat = new URLSearchParams(location.search).get("chat") ?? newId();
const path = `/chats/${encodeURIComponent(chat)}`;
history.replaceState(null, "", `?${new URLSearchParams({ chat })}`);

let source = null;
let shown = new Map(); // the element of each message and call, by its id
let sent = null; // our own message, until a snapshot has it

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function addMessage({ id, role, content = "", toolCalls = [], toolCallId, metadata }) {
  if (role === "tool") return setResult(toolCallId, content, metadata.isError ? "error" : "done");
  if (!shown.has(id)) shown.set(id, $("messages").appendChild(element("p", role, content)));
  for (const call of toolCalls) addCall(call.id, call.function.name, call.function.arguments);
}

function addCall(id, name, args = "") {
  const parts = [element("b", "", name), element("code", "", args), element("div", "result")];
  shown.set(id, $("messages").appendChild(element("div", "call", ...parts)));
}

function setResult(id, content, state) {
  shown.get(id).lastChild.replaceChildren(content);
  shown.get(id).dataset.state = state;
}

function ask({ id, toolCallId }) {
  const button = (label, approved) => {
    const onclick = () => post("answer", { key: id, approved });
    return Object.assign(element("button", approved ? "" : "quiet", label), { onclick });
  };
  setResult(toolCallId, element("div", "buttons", button("Approve", true), button("Deny", false)), "asks");
}

function setStatus(text, busy = $("send").hidden) {
  $("status").textContent = text;
  $("send").hidden = busy;
  $("stop").hidden = !busy;
}

function endRun(status, paused) {
  setStatus(status, paused || !!sent);
  listChats();
  // Our message may have joined a turn that another tab began. Only a new snapshot shows that.
  setTimeout(() => sent && connect(), 1000);
}

function handle(event) {
  switch (event.type) {
    case "MESSAGES_SNAPSHOT":
      shown = new Map();
      $("messages").replaceChildren();
      event.messages.forEach(addMessage);
      if (sent && shown.has(sent.id)) sent = null;
      if (sent) addMessage(sent);
      return setStatus("", shown.size > 0);
    case "TEXT_MESSAGE_START":
    case "REASONING_MESSAGE_START":
      addMessage({ id: event.messageId, role: event.role });
      return setStatus("");
    case "TEXT_MESSAGE_CONTENT":
    case "REASONING_MESSAGE_CONTENT":
      return shown.get(event.messageId).append(event.delta);
    case "TOOL_CALL_START":
      return addCall(event.toolCallId, event.toolCallName);
    case "TOOL_CALL_ARGS":
      return shown.get(event.toolCallId).querySelector("code").append(event.delta);
    case "TOOL_CALL_RESULT":
      return addMessage(event);
    case "CUSTOM":
      if (event.name === "notice") return setStatus(NOTICES[event.value.kind] ?? "");
      return setResult(event.value.toolCallId, event.value.text, "running");
    case "RUN_FINISHED":
      event.outcome.interrupts?.forEach(ask);
      return endRun(ENDINGS[event.metadata.status] ?? "", event.metadata.status === "paused");
    case "RUN_ERROR":
      return endRun(event.message, false);
  }
}

// Each connection opens with a snapshot, so reconnecting to any worker is all the recovery there is.
function connect() {
  source?.close();
  source = new EventSource(`${path}/events`);
  source.onmessage = ({ data }) => handle(JSON.parse(data));
  source.onerror = () => {
    source.close();
    setStatus("Reconnecting…");
    setTimeout(connect, 1000);
  };
}

// Returns whether the server accepted it.
async function post(action, body = {}) {
  const headers = { "content-type": "application/json", "x-chat": "1" };
  const request = { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(`${path}/${action}`, request).catch(() => null);
  if (!response?.ok) setStatus("That did not get through. Please try again.");
  return response?.ok;
}

async function listChats() {
  const link = ({ id, title }) =>
    Object.assign(element("a", id === chat ? "current" : "", title), { href: `?chat=${id}` });
  const response = await fetch("/chats").catch(() => null);
  if (response?.ok) $("chats").replaceChildren(...(await response.json()).map(link));
}

let unsure = null; // A message that may have arrived is sent again under its key, so it counts once.
$("form").onsubmit = async (event) => {
  event.preventDefault();
  const content = $("text").value.trim();
  if (!content || $("send").hidden) return;
  const message = unsure?.content === content ? unsure : { id: newId(), role: "user", content };
  sent = shown.has(message.id) ? null : message;
  addMessage(message);
  setStatus("", !!sent);
  $("text").value = "";
  unsure = (await post("send", { key: message.id, text: content })) ? null : message;
  if (!unsure) return listChats();
  if (!sent) return; // A snapshot has shown that it did arrive.
  shown.get(message.id).remove();
  shown.delete(message.id);
  sent = null;
  $("text").value ||= content;
  setStatus($("status").textContent, false);
};
$("text").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("form").requestSubmit();
};
$("stop").onclick = () => post("stop");

connect();
listChats();

"use strict";

const byId = (id) => document.getElementById(id);
const { title, steps, damage } = JSON.parse(byId("data").textContent);
const unfolded = new Set(["/connection", "/turn"]);
let selected = 0;

// Strings become text nodes, so nothing that was recorded is ever read as markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

const copy = (value) => (typeof value === "object" ? structuredClone(value) : value);

function patched(state, patches) {
  const root = { state };
  for (const [path, value, kept] of patches) {
    const keys = ["state", ...path];
    const last = keys.pop();
    const parent = keys.reduce((inner, key) => inner[key], root);
    if (kept === undefined) {
      parent[last] = copy(value);
    } else {
      parent[last].length = kept;
      for (const item of value) parent[last].push(copy(item));
    }
  }
  return root.state;
}

function duration(seconds) {
  if (seconds < 100) return `${seconds.toFixed(2)}s`;
  if (seconds < 6000) return `${(seconds / 60).toFixed(1)}m`;
  return seconds < 360000 ? `${(seconds / 3600).toFixed(1)}h` : `${(seconds / 86400).toFixed(1)}d`;
}

const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const executing = (call) => call.status === "running" || call.status === "stopping";

// The timeline

function activity({ connection, draft, conversation }) {
  const link = { open: "busy", connecting: "waiting", reconnecting: "waiting" }[connection.status];
  return [link, draft && "busy", conversation.calls.some(executing) && "busy"];
}

function lanes(before, after, failed) {
  const cells = ["connection", "request", "tool"].map((tone, lane) => {
    const [was, is] = [before[lane], after[lane]];
    const classes = [tone, was && "was", is && "is"];
    classes.push(was === "waiting" && "waited", is === "waiting" && "waits");
    const cross = failed && lane < 2 && was && was !== is && element("b", "", "\u00d7");
    return element("i", classes.filter(Boolean).join(" "), cross);
  });
  return element("span", "lanes", ...cells);
}

function bubble([kind, summary, , text]) {
  const names = { session: "instructions", discard: "discarded", history: summary };
  const speaker = names[kind] ?? (["tool", "result"].includes(kind) ? summary : kind);
  const label = element("span", "kind", speaker);
  return text && element("div", `said ${kind}`, label, element("div", "", text));
}

function line([kind, summary, reason]) {
  const why = reason && element("div", "reason", reason);
  return element("div", `entry ${kind}`, element("span", "kind", kind), summary, why);
}

function drawSteps() {
  let state, start;
  let before = [];
  const seen = {};
  steps.forEach((step, index) => {
    state = patched(state, step.patches);
    start ??= state.at;
    const after = activity(state);
    const failed = step.entries.some(([kind]) => kind === "failure");
    step.entries.forEach((entry, position) => {
      seen[entry[0]] = (seen[entry[0]] ?? 0) + 1;
      const when = position ? [] : [String(state.seq), duration(state.at - start)];
      const row = element(
        "li",
        "row step",
        element("div", "", bubble(entry)),
        element("span", "when", ...when.map((text) => element("span", "", text))),
        position ? lanes(after, after, false) : lanes(before, after, failed),
        line(entry),
      );
      row.dataset.step = index;
      byId("steps").append(row);
    });
    before = after;
  });
  if (state) drawTotals(state, start, seen);
}

function drawTotals(state, start, seen) {
  const { input_tokens, output_tokens } = state.conversation.usage;
  const counted = ["request", "result", "failure", "placeholder", "repair"];
  const totals = [
    ["", state.settings.model],
    ["", `${new Date(start * 1000).toUTCString()}, for ${duration(state.at - start)}`],
    ["", `${count(state.turn.number, "turn")}, now ${state.turn.status}`],
    ["", `${input_tokens} tokens in, ${output_tokens} out`],
    ["connection", count(state.connection.attempt, "connection")],
    ...counted.map((kind) => [kind, seen[kind] && count(seen[kind], kind)]),
  ];
  for (const [tone, text] of totals) if (text) byId("totals").append(element("li", tone, text));
}

// The state at one step

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function tree(name, value, path) {
  if (/^\/conversation\/history\/\d+$/.test(path)) value = parsed(value);
  const label = element("span", "name", `${name}: `);
  const size = value && typeof value === "object" ? Object.keys(value).length : 0;
  if (!size) return element("div", "", label, JSON.stringify(value));
  const gist = Array.isArray(value) ? count(size, "item") : (value.role ?? value.type);
  const details = element("details", "", element("summary", "", label, gist && String(gist)));
  const fill = () => {
    if (details.children.length > 1) return;
    for (const key in value) details.append(tree(key, value[key], `${path}/${key}`));
  };
  details.addEventListener("toggle", () => {
    unfolded[details.open ? "add" : "delete"](path);
    fill();
  });
  if ((details.open = unfolded.has(path))) fill();
  return details;
}

function facts({ connection, conversation, draft, turn }) {
  const calls = conversation.calls.map((call) => `${call.request.name} (${call.status})`);
  return {
    Turn: `${turn.number}, ${turn.status}`,
    Connection: `#${connection.attempt}, ${connection.status}`,
    Retries: String(connection.retries),
    History: count(conversation.history.length, "item"),
    Chain: conversation.chain?.parent ?? "none",
    "In flight": draft?.purpose ?? "nothing",
    "Open calls": calls.join(", ") || "none",
  };
}

function select(index) {
  selected = Math.max(0, Math.min(index, steps.length - 1));
  const state = steps.slice(0, selected + 1).reduce((old, step) => patched(old, step.patches), {});
  for (const row of document.querySelectorAll("[aria-current]")) row.ariaCurrent = null;
  for (const row of document.querySelectorAll(`[data-step="${selected}"]`)) row.ariaCurrent = "step";
  byId("position").textContent = `State after event ${state.seq}, ${steps[selected].event}`;
  const pairs = Object.entries(facts(state));
  byId("facts").replaceChildren(
    ...pairs.flatMap(([name, fact]) => [element("dt", "", name), element("dd", "", fact)]),
  );
  byId("state").replaceChildren(...Object.keys(state).map((k) => tree(k, state[k], `/${k}`)));
}

function reveal(index) {
  select(index);
  document.querySelector("[aria-current]").scrollIntoView({ block: "nearest" });
}

document.title = `${title} - turnfold`;
byId("title").textContent = title;
byId("damage").textContent = damage;
byId("damage").hidden = !damage;
drawSteps();

if (steps.length) {
  // "#14" opens the page at event 14, so a report can point at one.
  const seqOf = (step) => step.patches.findLast(([path]) => path[0] === "seq")[1];
  const wanted = steps.findLastIndex((step) => seqOf(step) <= Number(location.hash.slice(1)));
  if (wanted < 0) select(steps.length);
  else reveal(wanted);

  byId("steps").addEventListener("click", ({ target }) => {
    const row = target.closest("[data-step]");
    if (row) select(Number(row.dataset.step));
  });
  document.addEventListener("keydown", (event) => {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!move) return;
    event.preventDefault();
    reveal(selected + move);
  });
}

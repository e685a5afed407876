"use strict";

const byId = (id) => document.getElementById(id);
const { title, steps, damage, pictures, omitted } = JSON.parse(byId("data").textContent);
const unfolded = new Set(["/connection", "/turn"]);
const SECTION = 250; // steps that are drawn together, once they come near the screen
const MARKS = {
  failover: "provider",
  compaction: "compaction",
  probe: "repair",
  "set-aside item": "repair",
  "stopped turn": "turn",
};
let selected = 0;

// Strings become text nodes, so nothing that was recorded is ever read as markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

// There is one state, which patches move forwards and their inverses move back.

const root = {};
const inverses = [];

function apply([path, value, kept]) {
  const keys = ["state", ...path];
  const last = keys.pop();
  const parent = keys.reduce((inner, key) => inner[key], root);
  const old = parent[last];
  if (kept === undefined) {
    parent[last] = value;
    return [path, old];
  }
  const removed = old.splice(kept);
  for (const item of value) old.push(item);
  return [path, removed, kept];
}

function stateAfter(index) {
  while (inverses.length <= index) inverses.push(steps[inverses.length].patches.map(apply));
  while (inverses.length > index + 1) inverses.pop().reverse().forEach(apply);
  return root.state;
}

function duration(seconds) {
  if (seconds < 100) return `${seconds.toFixed(2)}s`;
  if (seconds < 6000) return `${(seconds / 60).toFixed(1)}m`;
  return seconds < 360000 ? `${(seconds / 3600).toFixed(1)}h` : `${(seconds / 86400).toFixed(1)}d`;
}

const number = new Intl.NumberFormat("en-US").format;
const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
const dollars = (cost) => `$${cost >= 1 ? cost.toFixed(2) : Number(cost.toPrecision(2))}`;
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

function bubble([kind, summary, , text], urls) {
  const names = {
    session: "instructions",
    discard: "discarded",
    compaction: "summary",
    provider: "changed in translation",
  };
  const speaker = names[kind] ?? (["tool", "result", "history"].includes(kind) ? summary : kind);
  const label = element("span", "kind", speaker);
  const images = urls.map((src) => Object.assign(element("img", ""), { src, alt: "a picture" }));
  return text && element("div", `said ${kind}`, label, element("div", "", text), ...images);
}

function line([kind, summary, reason], cost, marks) {
  const why = reason && element("div", "reason", reason);
  const label = element("span", "kind", kind);
  return element("div", `entry ${kind}`, ...marks, label, summary, cost, why);
}

// Notes on each step what its rows need from the states, so that they can be drawn in any order.
function annotate() {
  let [before, spent] = [[], 0];
  steps.forEach((step, index) => {
    const state = stateAfter(index);
    const cost = state.conversation.usage.cost ?? 0;
    Object.assign(step, { at: state.at, before, after: activity(state), cost: cost - spent });
    [before, spent] = [step.after, cost];
  });
}

function rows(step, index) {
  const failed = step.entries.some(([kind]) => kind === "failure");
  const urls = pictures.filter(([seq]) => seq === step.seq).map(([, url]) => url);
  const marks = [...new Set(step.marks)].map((mark) => element("b", `mark ${MARKS[mark]}`, mark));
  const cost = step.cost > 0 && element("span", "reason", ` ${dollars(step.cost)}`);
  return step.entries.map((entry, position) => {
    const when = position ? [] : [String(step.seq), duration(step.at - steps[0].at)];
    const row = element(
      "li",
      "row step",
      element("div", "", bubble(entry, position ? [] : urls)),
      element("span", "when", ...when.map((text) => element("span", "", text))),
      position ? lanes(step.after, step.after, false) : lanes(step.before, step.after, failed),
      line(entry, position ? null : cost, position === step.entries.length - 1 ? marks : []),
    );
    row.dataset.step = index;
    return row;
  });
}

function drawSectionOf(index) {
  const section = byId("steps").children[Math.floor(index / SECTION)];
  if (section.firstChild) return;
  const first = index - (index % SECTION);
  steps.slice(first, first + SECTION).forEach((step, offset) => {
    for (const row of rows(step, first + offset)) section.append(row);
  });
}

function drawSteps() {
  const nearby = { root: document.querySelector("main"), rootMargin: "1000px" };
  for (let first = 0; first < steps.length; first += SECTION) {
    const draw = (changes) => changes.at(-1).isIntersecting && drawSectionOf(first);
    new IntersectionObserver(draw, nearby).observe(byId("steps").appendChild(element("ol", "")));
  }
  drawSectionOf(0);
}

// Returns a total that goes to the next of its steps on a click, or nothing if there is none.
function finder(name) {
  const names = (step) => (name in MARKS ? step.marks : step.entries.map(([kind]) => kind));
  const found = steps.flatMap((step, i) => names(step).filter((n) => n === name).map(() => i));
  const button = element("button", "", count(found.length, name));
  button.title = "Go to the next";
  button.addEventListener("click", () => reveal(found.find((i) => i > selected) ?? found[0]));
  return found.length > 0 && button;
}

function drawTotals() {
  const state = stateAfter(steps.length - 1);
  const start = steps[0].at;
  const { input_tokens, output_tokens, cost } = state.conversation.usage;
  const counted = ["result", "failure", "placeholder", "repair", ...Object.keys(MARKS)];
  const totals = [
    ["", state.settings.model],
    ["", `${new Date(start * 1000).toUTCString()}, for ${duration(state.at - start)}`],
    ["", `${count(state.turn.number, "turn")}, now ${state.turn.status}`],
    ["", `${number(input_tokens)} tokens in, ${number(output_tokens)} out`],
    ["", cost !== null && dollars(cost)],
    ["connection", count(state.connection.attempt, "connection")],
    ["request", count(state.conversation.responses, "response")],
    ...counted.map((name) => [MARKS[name] ?? name, finder(name)]),
  ];
  for (const [tone, text] of totals) if (text) byId("totals").append(element("li", tone, text));
}

function omissions() {
  const { pictures, texts } = omitted;
  const notes = [
    pictures && `Left out: ${count(pictures, "picture")}. The page keeps the latest that fit.`,
    texts && `Cut in the middle: ${count(texts, "long text")}. Use --full to keep them whole.`,
    steps.length > SECTION && "Steps are drawn as you scroll, and a search finds only those drawn.",
  ];
  return notes.filter(Boolean).join(" ");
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

function facts({ connection, conversation, draft, failover, settings, turn }) {
  const calls = conversation.calls.map((call) => `${call.request.name} (${call.status})`);
  const { cost } = conversation.usage;
  return {
    Turn: `${turn.number}, ${turn.status}`,
    Model: failover ? `fallback ${failover.target}, ${settings.model}` : settings.model || "none",
    "Cost so far": cost === null ? "not known" : dollars(cost),
    Connection: `#${connection.attempt}, ${connection.status}`,
    Retries: String(connection.retries),
    History: count(conversation.history.length, "item"),
    Chain: conversation.chain?.parent ?? "none",
    "In flight": draft?.purpose ?? "nothing",
    "Open calls": calls.join(", ") || "none",
    "Set aside": turn.set_aside.join("; ") || "nothing",
  };
}

function select(index) {
  selected = Math.max(0, Math.min(index, steps.length - 1));
  const state = stateAfter(selected);
  drawSectionOf(selected);
  for (const row of document.querySelectorAll("[aria-current]")) row.ariaCurrent = null;
  for (const row of document.querySelectorAll(`[data-step="${selected}"]`)) row.ariaCurrent = "step";
  byId("position").textContent = `State after event ${state.seq}, ${steps[selected].event}`;
  const pairs = Object.entries(facts(state));
  byId("facts").replaceChildren(
    ...pairs.flatMap(([name, fact]) => [element("dt", "", name), element("dd", "", fact)]),
  );
  byId("state").replaceChildren(...Object.keys(state).map((k) => tree(k, state[k], `/${k}`)));
}

function reveal(index, block = "center") {
  select(index);
  document.querySelector("[aria-current]").scrollIntoView({ block });
}

document.title = `${title} - turnfold`;
byId("title").textContent = title;
byId("damage").textContent = damage;
byId("damage").hidden = !damage;
byId("omitted").textContent = omissions();

if (steps.length) {
  annotate();
  drawTotals();
  drawSteps();

  // "#14" opens the page at event 14, so a report can point at one.
  const wanted = steps.findLastIndex((step) => step.seq <= Number(location.hash.slice(1)));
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
    reveal(selected + move, "nearest");
  });
}

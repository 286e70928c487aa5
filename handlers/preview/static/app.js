// The page around the blocks: tabs, messages, the thread pane and the command box.

import { clock, drawBlocks, element, mrkdwn } from "./blocks.js";

const SUGGESTIONS = [
  "/gpus", "/gpus free 4", "/gpus free 8 a100", "/gpus busy", "/gpus node wrk-3", "/gpus nodes", "/gpus idle",
  "/gpus queue", "/gpus why train-42", "/gpus me", "/gpus watch 8 h100", "/gpus report", "@gpus health", "/gpus help",
];
const CHANNELS = { channel: "CGPUS", direct: "DYOU" };
const POLL_MS = 400;

const $ = (id) => document.getElementById(id);
const tabs = [...document.querySelectorAll("[data-tab]")];
const page = { tab: "channel", thread: null, followThreads: false, read: { channel: 0, direct: 0 } };
let state = { version: -1, messages: [], home: [] };

const repliesTo = (ts) => state.messages.filter((message) => message.thread_ts === ts);
const inTab = (tab) => state.messages.filter((message) => message.channel === CHANNELS[tab] && !message.thread_ts);

async function send(path, body = {}) {
  page.followThreads = true;
  setTimeout(() => (page.followThreads = false), 5 * POLL_MS);
  await fetch(path, { method: "POST", body: JSON.stringify(body) });
  await refresh();
}

function drawMessage(message, inThread) {
  const mine = message.user === "UYOU";
  const time = ` ${clock(new Date(message.ts * 1000))}${message.edited ? " (edited)" : ""}`;
  const body = element("div", "", element("div", "byline", element("b", "", mine ? "otter" : "gpus"), element("small", "", time)));
  if (message.blocks) body.append(...drawBlocks(message.blocks, (action) => send("/click", { ts: message.ts, action })));
  else if (message.image) body.append(Object.assign(new Image(), { src: message.image, alt: "The report's chart" }));
  else body.append(element("div", "text", ...mrkdwn(message.text)));

  const replies = inThread ? 0 : repliesTo(message.ts).length;
  if (replies) {
    const link = element("button", "replies", `${replies} ${replies === 1 ? "reply" : "replies"}`);
    link.onclick = () => show({ thread: message.ts });
    body.append(link);
  }
  const note = message.ephemeral && element("div", "private", ["Only visible to you", message.asked].filter(Boolean).join(" · "));
  const avatar = element("div", mine ? "avatar visitor" : "avatar");
  return element("article", message.ephemeral ? "message ephemeral" : "message", note, avatar, body);
}

// Unchanged messages keep their nodes, so that an open menu or a selection survives other news.
function fill(log, messages, draw) {
  const old = new Map([...log.children].map((node) => [node.drawnFrom, node]));
  const nodes = messages.map((message) => {
    const drawnFrom = JSON.stringify([message, message.ts && repliesTo(message.ts).length]);
    return old.get(drawnFrom) ?? Object.assign(draw(message), { drawnFrom });
  });
  const grew = nodes.length > log.children.length;
  for (const node of old.values()) if (!nodes.includes(node)) node.remove();
  nodes.forEach((node, index) => log.children[index] === node || log.insertBefore(node, log.children[index] ?? null));
  if (grew) nodes.at(-1).scrollIntoView({ block: "start" });
}

function show(changes = {}) {
  Object.assign(page, changes);
  if (page.tab === "home") {
    const act = (action) => send("/click", { action });
    fill($("messages"), [state.home], (blocks) => element("div", "home", ...drawBlocks(blocks, act)));
  } else {
    fill($("messages"), inTab(page.tab), (message) => drawMessage(message, false));
    page.read[page.tab] = inTab(page.tab).length;
  }
  const parent = state.messages.find((message) => message.ts === page.thread);
  $("thread").hidden = !parent;
  $("composer").hidden = page.tab === "home";
  fill($("replies"), parent ? [parent, ...repliesTo(parent.ts)] : [], (message) => drawMessage(message, true));
  for (const button of tabs) {
    const { tab } = button.dataset;
    button.ariaCurrent = tab === page.tab;
    button.classList.toggle("unread", tab === "direct" && inTab(tab).length > page.read[tab]);
  }
}

async function refresh() {
  const response = await fetch(`/state?version=${state.version}`);
  if (response.status !== 200) return;
  const known = new Set(state.messages.map((message) => message.ts));
  state = await response.json();
  const answer = state.messages.findLast((message) => !known.has(message.ts) && message.thread_ts && !message.metadata);
  show(answer && page.followThreads ? { thread: answer.thread_ts } : {});
}

const say = (text) => send("/say", { text, direct: page.tab === "direct" });

for (const button of tabs) {
  button.onclick = () => {
    show({ tab: button.dataset.tab, thread: null });
    if (page.tab === "home") send("/home");
  };
}
for (const text of SUGGESTIONS) {
  $("suggestions").append(Object.assign(element("button", "", text), { type: "button", onclick: () => say(text) }));
}
$("close").onclick = () => show({ thread: null });
$("composer").onsubmit = (event) => {
  event.preventDefault();
  if ($("text").value.trim()) say($("text").value);
  $("text").value = "";
};

const poll = setInterval(() => refresh().catch(() => {
  clearInterval(poll);
  $("notice").textContent = "The demo has stopped. Start it again, and reload this page.";
}), POLL_MS);
await refresh();
if (!state.messages.some((message) => message.asked)) say("/gpus");

// The page around the blocks: tabs, messages, the thread pane, the modal and the text boxes.

import { clock, drawBlocks, element, mrkdwn, reader } from "./blocks.js";
import { setUpComposer } from "./composer.js";
import { setUpControls } from "./controls.js";
import { drawModal } from "./modal.js";

const SUGGESTIONS = [
  "any free h100s?", "who is using wrk-3", "why is train-42 waiting?", "/gpus", "/gpus free 4", "/gpus free 8 a100",
  "/gpus busy", "/gpus node wrk-3", "/gpus nodes", "/gpus idle", "/gpus queue", "/gpus me", "/gpus watch 8 h100",
  "/gpus report", "@gpus health", "/gpus help", "/gpus help free",
];
const CHANNELS = { channel: "CGPUS", direct: "DYOU" };
const POLL_MS = 400;

const $ = (id) => document.getElementById(id);
const tabs = [...document.querySelectorAll("[data-tab]")];
const page = { tab: "channel", thread: null, modal: null, awaitsAnswer: false, read: { channel: 0, direct: 0 } };
let state = { version: -1, messages: [], home: [], modal: null, language: "en" };

const repliesTo = (ts) => state.messages.filter((message) => message.thread_ts === ts);
const inTab = (tab) => state.messages.filter((it) => it.channel === CHANNELS[tab] && (!it.thread_ts || it.reply_broadcast));

async function send(path, body = {}) {
  page.awaitsAnswer = true;
  const response = await fetch(path, { method: "POST", body: JSON.stringify(body) });
  await refresh();
  return response;
}

function drawMessage(message, inThread) {
  const mine = message.user === "UYOU";
  const time = ` ${clock(new Date(message.ts * 1000))}${message.edited ? " (edited)" : ""}`;
  const body = element("div", "", element("div", "byline", element("b", "", mine ? "otter" : "gpus"), element("small", "", time)));
  if (message.thread_ts && !inThread) {
    body.append(Object.assign(element("button", "replies", "replied to a thread"), { onclick: () => show({ thread: message.thread_ts }) }));
  }
  if (message.blocks) body.append(...drawBlocks(message.blocks, (action) => send("/click", { ts: message.ts, action })));
  else if (message.image) body.append(Object.assign(new Image(), { src: message.image, alt: "The report's chart" }));
  else body.append(element("div", "text", ...mrkdwn(message.text)));
  for (const { name } of message.files ?? []) body.append(element("div", "file", `📎 ${name}`));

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
    const drawnFrom = JSON.stringify([state.language, message, message.ts && repliesTo(message.ts).length]);
    return old.get(drawnFrom) ?? Object.assign(draw(message), { drawnFrom, ts: message.ts });
  });
  const grew = nodes.at(-1)?.ts !== log.lastChild?.ts;
  for (const node of old.values()) if (!nodes.includes(node)) node.remove();
  nodes.forEach((node, index) => log.children[index] === node || log.insertBefore(node, log.children[index] ?? null));
  if (grew) nodes.at(-1)?.scrollIntoView({ block: "start" });
}

async function submit(values) {
  const response = await send("/submit", values);
  const errors = response.ok ? await response.json() : {};
  if (!Object.keys(errors).length) open("direct"); // a form belongs to no channel, so its answer goes there
  return errors;
}

// Drawn once, so that what is typed survives other news.
function showModal(view) {
  if (view?.id === page.modal?.id) return;
  page.modal = view;
  if (!view) return $("modal").close();
  $("modal").replaceChildren(drawModal(view, submit, () => send("/cancel")));
  $("modal").ariaLabel = view.title.text;
  $("modal").showModal();
}

function show(changes = {}) {
  Object.assign(page, changes);
  reader.language = $("language").value = state.language;
  for (const id of ["messages", "replies", "modal"]) $(id).lang = state.language;
  showModal(state.modal);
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
    button.classList.toggle("unread", tab in CHANNELS && inTab(tab).length > page.read[tab]);
  }
}

async function refresh() {
  const response = await fetch(`/state?version=${state.version}`);
  if (response.status !== 200) return;
  const latest = await response.json();
  if (latest.version <= state.version) return; // overtaken by another request
  const known = new Set(state.messages.map((message) => message.ts));
  state = latest;
  // Notices have metadata. Anything else that the bot says is an answer, which must not stay hidden in a thread.
  const answer = state.messages.findLast((it) => !known.has(it.ts) && it.user === "UGPUS" && !it.metadata && it.thread_ts);
  const follows = page.awaitsAnswer && answer && answer.channel === CHANNELS[page.tab];
  show(follows ? { thread: answer.thread_ts, awaitsAnswer: false } : {});
}

async function say(text, file, thread) {
  const response = await send("/say", { text, file, thread, direct: page.tab !== "channel" });
  if (page.tab === "home") await send("/home");
  return response;
}

function open(tab) {
  show({ tab, thread: null, awaitsAnswer: false });
  if (tab === "home") send("/home");
}

for (const button of tabs) button.onclick = () => open(button.dataset.tab);
for (const text of SUGGESTIONS) {
  $("suggestions").append(Object.assign(element("button", "", text), { type: "button", onclick: () => say(text) }));
}
document.addEventListener("open-thread", ({ detail }) => show({ tab: "channel", thread: detail }));
$("close").onclick = () => show({ thread: null, awaitsAnswer: false });
$("shortcut").onclick = () => send("/shortcut");
$("modal").oncancel = () => void send("/cancel");
const composer = setUpComposer($("composer"), say);
setUpComposer($("reply"), (text, file) => say(text, file, page.thread));
const sample = async (name) => (await fetch(`/static/samples/${name}`)).text();
$("sample-manifest").onclick = async () => composer.write(await sample("job.yaml"));
$("sample-script").onclick = async () => composer.attach(new File([await sample("train.sbatch")], "train.sbatch"));
await setUpControls({ send, say, open });

const poll = setInterval(() => refresh().catch(() => {
  clearInterval(poll);
  $("notice").textContent = "The demo has stopped. Start it again, and reload this page.";
}), POLL_MS);
await refresh();
if (!state.messages.some((message) => message.asked)) say("/gpus");

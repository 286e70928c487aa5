// Draws Block Kit. Text only ever becomes text nodes, never HTML.

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

const NAMES = { UYOU: "otter", UGPUS: "gpus" };
const MARKUP = /\n?```\n?([^]*?)\n?```\n?|`([^`\n]+)`|\*([^*\n]+)\*|<!date\^(\d+)\^([^|>]*)[^>]*>|<@(\w+)>|<https:\/\/slack\.com\/archives\/\w+\/p(\d+)\|([^>]*)>/g;

const unescaped = (text) => text.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");

// Slack writes dates in the language of whoever reads them.
export const reader = { language: "en" };

export const clock = (date) => date.toLocaleTimeString(reader.language, { hour: "numeric", minute: "2-digit" });

function prettyDate(seconds, layout) {
  const date = new Date(seconds * 1000);
  const midnight = (day) => new Date(day).setHours(0, 0, 0, 0);
  const days = Math.round((midnight(date) - midnight(Date.now())) / 86400000);
  const day = Math.abs(days) <= 1
    ? new Intl.RelativeTimeFormat(reader.language, { numeric: "auto" }).format(days, "day")
    : date.toLocaleDateString(reader.language, { dateStyle: "medium" });
  return layout.replace("{date_short_pretty}", day).replace("{time}", clock(date));
}

function threadLink(ts, label) {
  const onclick = () => document.dispatchEvent(new CustomEvent("open-thread", { detail: ts }));
  return Object.assign(element("button", "replies", unescaped(label)), { onclick });
}

export function mrkdwn(text) {
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(MARKUP)) {
    const [whole, block, code, bold, date, layout, member, thread, label] = match;
    nodes.push(unescaped(text.slice(end, match.index)));
    if (block !== undefined) nodes.push(element("pre", "", unescaped(block)));
    if (code) nodes.push(element("code", "", unescaped(code)));
    if (bold) nodes.push(element("b", "", ...mrkdwn(bold)));
    if (date) nodes.push(prettyDate(date, layout));
    if (member) nodes.push(element("span", "mention", `@${NAMES[member] ?? member}`));
    if (thread) nodes.push(threadLink(`${thread.slice(0, -6)}.${thread.slice(-6)}`, label));
    end = match.index + whole.length;
  }
  return [...nodes, unescaped(text.slice(end))];
}

export function menu({ placeholder, options, initial_option }) {
  const choices = options.map((option) => new Option(option.text.text, option.value));
  const select = element("select", "control", !initial_option && new Option(placeholder.text, ""), ...choices);
  select.value = initial_option?.value ?? "";
  return select;
}

function control(item, act) {
  const { type, action_id, value } = item;
  if (type === "button") {
    return Object.assign(element("button", "control", item.text.text), { onclick: () => act({ type, action_id, value }) });
  }
  const select = Object.assign(menu(item), { ariaLabel: item.placeholder.text });
  select.onchange = () => select.value && act({ type, action_id, selected_option: { value: select.value } });
  return select;
}

function table({ rows, column_settings = [] }) {
  const cell = (tag) => ({ text }, column) => {
    const { align = "left", is_wrapped } = column_settings[column] ?? {};
    return element(tag, is_wrapped ? `${align} wrapped` : align, element("span", "", text));
  };
  return element("table", "", ...rows.map((row, index) => element("tr", "", ...row.map(cell(index ? "td" : "th")))));
}

export function drawBlocks(blocks, act) {
  const text = (object) => element("div", "text", ...mrkdwn(object.text));
  const contents = {
    section: (block) => [text(block.text), block.accessory && control(block.accessory, act)],
    context: (block) => block.elements.map(text),
    actions: (block) => block.elements.map((item) => control(item, act)),
    table: (block) => [table(block)],
  };
  return blocks.map((block) => element("div", block.type, ...contents[block.type](block)));
}

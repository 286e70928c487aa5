// Draws Block Kit. Text only ever becomes text nodes, never HTML.

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

const NAMES = { UYOU: "otter", UGPUS: "gpus" };
const MARKUP = /\n?```\n?([^]*?)\n?```\n?|`([^`\n]+)`|\*([^*\n]+)\*|<!date\^(\d+)\^[^>]*>|<@(\w+)>/g;

const unescaped = (text) => text.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");

export const clock = (date) => date.toLocaleTimeString([], { hour: "numeric", minute: "2-digit" });

function prettyDate(seconds) {
  const date = new Date(seconds * 1000);
  const midnight = (day) => new Date(day).setHours(0, 0, 0, 0);
  const days = Math.round((midnight(date) - midnight(Date.now())) / 86400000);
  const near = { "-1": "yesterday", 0: "today", 1: "tomorrow" }[days];
  return `${near ?? date.toLocaleDateString([], { dateStyle: "medium" })} ${clock(date)}`;
}

export function mrkdwn(text) {
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(MARKUP)) {
    const [whole, block, code, bold, date, member] = match;
    nodes.push(unescaped(text.slice(end, match.index)));
    if (block !== undefined) nodes.push(element("pre", "", unescaped(block)));
    if (code) nodes.push(element("code", "", unescaped(code)));
    if (bold) nodes.push(element("b", "", ...mrkdwn(bold)));
    if (date) nodes.push(prettyDate(date));
    if (member) nodes.push(element("span", "mention", `@${NAMES[member] ?? member}`));
    end = match.index + whole.length;
  }
  return [...nodes, unescaped(text.slice(end))];
}

function control({ type, action_id, text, value, placeholder, options }, act) {
  if (type === "button") {
    const button = element("button", "control", text.text);
    button.onclick = () => act({ type, action_id, value });
    return button;
  }
  const choices = options.map((option) => new Option(option.text.text, option.value));
  const menu = element("select", "control", new Option(placeholder.text, ""), ...choices);
  menu.ariaLabel = placeholder.text;
  menu.onchange = () => menu.value && act({ type, action_id, selected_option: { value: menu.value } });
  return menu;
}

export function drawBlocks(blocks, act) {
  const text = (object) => element("div", "text", ...mrkdwn(object.text));
  const contents = {
    section: (block) => [text(block.text), block.accessory && control(block.accessory, act)],
    context: (block) => block.elements.map(text),
    actions: (block) => block.elements.map((item) => control(item, act)),
  };
  return blocks.map((block) => element("div", block.type, ...contents[block.type](block)));
}

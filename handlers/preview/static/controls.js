// What Slack has no part in: the language menu, and the controls that change the simulation.

import { element } from "./blocks.js";

const $ = (id) => document.getElementById(id);

const DONE = { break: "is broken", drain: "is being drained", stall: "is stalled", mend: "is mended" };

async function listJobs() {
  const chosen = $("any-job").value;
  const option = ({ name, id, isOwn }) =>
    new Option([id, name, isOwn && "(yours)"].filter(Boolean).join(" "), name, false, name === chosen);
  const states = Object.entries(await (await fetch("/jobs")).json()).filter(([, jobs]) => jobs.length);
  const group = ([label, jobs]) => Object.assign(element("optgroup", "", ...jobs.map(option)), { label });
  $("any-job").replaceChildren(...states.map(group));
}

export async function setUpControls({ send, say, open }) {
  const { languages, nodes, job } = await (await fetch("/choices")).json();

  async function change(path, tabOfItsNotice, done) {
    open(tabOfItsNotice);
    const response = await send(path);
    $("done").textContent = response.ok ? done : await response.text();
  }

  $("language").append(...Object.entries(languages).map(([code, name]) => new Option(name, code)));
  $("language").onchange = () => say(`/gpus language ${$("language").value}`);

  $("node").append(...nodes.map((name) => new Option(name, name, name === "wrk-3", name === "wrk-3")));
  $("job").textContent = job;
  $("meddle").onclick = () => {
    $("controls").hidden = !$("controls").hidden;
    $("meddle").ariaExpanded = !$("controls").hidden;
  };
  for (const button of $("controls").querySelectorAll("[data-action]")) {
    const { kind, action } = button.dataset;
    button.onclick = () => {
      const name = kind === "nodes" ? $("node").value : job;
      const next = kind === "jobs" ? "The bot tells a job's owner of a stall only once." : "The bot takes a few seconds to be sure.";
      change(`/${kind}/${name}/${action}`, kind === "nodes" ? "channel" : "direct", `${name} ${DONE[action]}. ${next}`);
    };
  }

  async function changeJob(action, done) {
    const name = $("any-job").value;
    await change(`/jobs/${name}/${action}`, "direct", `${name} has ${done}. A watch on it takes a few seconds to be sure.`);
    await listJobs();
  }
  $("start").onclick = () => changeJob("start", "started");
  $("end").onclick = () => changeJob(`end/${$("ending").value}`, "ended");
  $("watch").onclick = () => {
    open("direct");
    say(`watch job ${$("any-job").value}`);
  };
  await listJobs();
}

// What Slack has no part in: the language menu, and the controls that change the simulation.

const $ = (id) => document.getElementById(id);

const DONE = { break: "is broken", drain: "is being drained", stall: "is stalled", mend: "is mended" };

export async function setUpControls({ send, say, open }) {
  const { languages, nodes, job } = await (await fetch("/choices")).json();

  $("language").append(...Object.entries(languages).map(([code, name]) => new Option(name, code)));
  $("language").onchange = () => say(`/gpus language ${$("language").value}`);

  $("node").append(...nodes.map((name) => new Option(name, name, name === "wrk-3", name === "wrk-3")));
  $("job").textContent = job;
  $("meddle").onclick = () => {
    $("controls").hidden = !$("controls").hidden;
    $("meddle").ariaExpanded = !$("controls").hidden;
  };
  for (const button of $("controls").querySelectorAll("button")) {
    const { kind, action } = button.dataset;
    button.onclick = async () => {
      const name = kind === "nodes" ? $("node").value : job;
      open(kind === "nodes" ? "channel" : "direct"); // where its notice will come
      await send(`/${kind}/${name}/${action}`);
      const next = kind === "jobs" ? "The bot tells a job's owner of a stall only once." : "The bot takes a few seconds to be sure.";
      $("done").textContent = `${name} ${DONE[action]}. ${next}`;
    };
  }
}

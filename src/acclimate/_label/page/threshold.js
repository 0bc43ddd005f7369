// The threshold for review: how much is automatic at each accuracy. It runs a network, so no answer waits for it.
import { refresh } from "./connection.js";
import { $, element, singleClick } from "./dom.js";

let latest;

function row({ accuracy, title, automatic, lack }) {
  const set = () => ask("Setting the threshold…", { method: "POST", body: JSON.stringify({ accuracy }) }).then(refresh);
  const share = [element("progress", { value: automatic }), ` ${Math.round(100 * automatic)}%`];
  const button = element("button", { type: "button", onclick: singleClick(set) }, "Set");
  const cells = lack ? [element("td", { className: "note", colSpan: 2 }, lack)] : [element("td", {}, ...share), element("td", {}, button)];
  return element("tr", {}, element("td", {}, title), ...cells);
}

function show({ about = "", rows = [], set = [] }) {
  $("trade-about").textContent = about;
  $("trade-table").hidden = !rows.length;
  $("trade-rows").replaceChildren(...rows.map(row));
  $("trade-set").textContent = set.join("\n");
}

async function ask(waiting, options) {
  const request = (latest = {});
  show({ about: waiting });
  const reply = await fetch("threshold", options)
    .then(async (response) => (response.ok ? response.json() : { about: await response.text() }))
    .catch(() => ({ about: "The server does not answer." }));
  if (latest === request) show(reply);
}

$("open-trade").onclick = () => {
  $("trade").showModal();
  ask("Working out what the check allows…");
};

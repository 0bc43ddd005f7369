// The update's button and progress. The update runs in the server, so it goes on if this page is closed.
import { onChange, pause, refresh, send, state } from "./connection.js";
import { $, element, fill } from "./dom.js";
import { complain, notify } from "./notices.js";

const POLL_MILLISECONDS = 400;
const SILENT =
  "The server does not answer, so the update may have stopped. If “acclimate label” has stopped, run it again: your answers are saved, and the run is whole.";

let isPolling = false;
// The number of the update whose failure has been shown, and that of the one which is being cancelled.
let reported;
let cancelling;

function outcome({ is_updated, is_cancelled, error, earlier }) {
  if (error) return [element("a", { href: location.hash, onclick: () => report(error) }, "The update failed")];
  if (is_cancelled) return [element("span", {}, "Cancelled. The model is as it was.")];
  const title = earlier ? `The model before it is kept in the run's folder, as ${earlier}.` : "";
  return is_updated ? [element("a", { href: "#result", title }, "Updated: see the result")] : [];
}

function report(error) {
  complain(`The model was not updated, and is as it was. ${error}`, "update");
  return false;
}

function render(status) {
  const { number, is_running, step, share, error } = status;
  Object.assign($("update"), { hidden: is_running || !state.can_adapt, disabled: !state.can_update });
  $("no-update").hidden = state.can_adapt;
  Object.assign($("cancel"), { hidden: !is_running, disabled: cancelling === number });
  Object.assign($("update-bar"), { hidden: !is_running, value: share });
  fill($("update-step"), is_running ? [element("span", {}, cancelling === number ? "Cancelling…" : step)] : outcome(status));
  if (is_running) notify("update", "");
  if (error && reported !== number) report(error);
  if (error) reported = number;
}

async function poll() {
  isPolling = true;
  for (let isRunning = true; isRunning; ) {
    await pause(POLL_MILLISECONDS);
    const response = await fetch("progress").catch(() => null);
    const status = response?.ok ? await response.json().catch(() => null) : null;
    // A refusal ends the polling, and the request for the state then shows it.
    isRunning = status ? status.is_running : !response || response.ok;
    notify("busy", isRunning && !status ? SILENT : "");
    if (status?.is_running) render(status);
    if (!status) $("update-step").textContent = "";
    $("update-bar").hidden = !status;
  }
  isPolling = false;
  refresh();
}

onChange((isFresh) => {
  if (!isFresh) return;
  render(state.update);
  if (state.update.is_running && !isPolling) poll();
});
$("update").onclick = () => send("update", {});
$("cancel").onclick = ({ detail }) => {
  // It takes the place of the button that starts the update, and so would get the second click of a double click.
  if (detail > 1) return;
  cancelling = state.update.number;
  send("cancel", {});
};

// Result: the run's report, whose links and buttons come alive here. A shadow root keeps its styles to itself.
import { act } from "./actions.js";
import { read, state } from "./connection.js";
import { $, element } from "./dom.js";
import { complain, notify } from "./notices.js";
import { enlarge } from "./viewer.js";

const root = $("result").attachShadow({ mode: "open" });
let loadedReport;
let wantedSection;

export const resultScreen = { parts: ["result"], open: ({ section }) => (wantedSection = section ?? "verdict"), render };

async function render() {
  const wanted = state.report;
  if (loadedReport !== wanted) {
    loadedReport = wanted;
    // Advice that is out of date must not be clicked.
    root.replaceChildren();
    const text = await read("report", "text");
    if (loadedReport !== wanted) return;
    if (text === null) loadedReport = undefined;
    else root.append(...new DOMParser().parseFromString(text, "text/html").querySelectorAll("style, main"));
  }
  const section = wantedSection && root.getElementById(wantedSection);
  if (section) wantedSection = undefined;
  section?.scrollIntoView({ block: section.id === "verdict" ? "end" : "start" });
}

async function download(name, button) {
  button.disabled = true;
  notify("busy", `Preparing ${name}…`);
  const content = await read(`downloads/${name}`, "blob");
  notify("busy", "");
  button.disabled = false;
  if (!content) return;
  const link = element("a", { href: URL.createObjectURL(content), download: name });
  link.click();
  URL.revokeObjectURL(link.href);
}

function copy(text, button) {
  navigator.clipboard.writeText(text).then(
    () => (button.textContent = "Copied"),
    () => complain("The browser did not allow copying. Click the command to select it."),
  );
}

const browse = (query) => (location.hash = `browse?${new URLSearchParams(query)}`);
// By the name of the element's data attribute.
const HANDLERS = {
  action: act,
  download,
  copy,
  image: enlarge,
  class: (name) => browse(name === "(unknown)" ? { kind: "unknown" } : { kind: "class", name }),
  group: (group) => browse({ kind: "unknown", group }),
};

root.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.target.dataset.image) return;
  event.preventDefault();
  enlarge(event.target.dataset.image, event.target);
});
root.addEventListener("click", (event) => {
  const [name, value] = Object.entries(event.target.dataset)[0] ?? [];
  if (!name) return;
  event.preventDefault();
  if (event.detail <= 1) HANDLERS[name](value, event.target);
});

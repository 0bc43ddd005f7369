// Messages over the page. There is one of each kind at most, and it stays until it is cleared.
import { $, element } from "./dom.js";

// `buttons` maps each button's text to what it does.
export function notify(kind, text, buttons = {}) {
  const shown = $(`notice-${kind}`);
  if (shown?.firstChild.textContent === text) return;
  shown?.remove();
  if (!text) return;
  const controls = Object.entries(buttons).map(([title, onclick]) => element("button", { onclick }, title));
  $("notices").append(element("div", { id: `notice-${kind}`, className: "notice", role: "alert" }, element("span", {}, text), ...controls));
}

export function announce(text, kind) {
  notify(kind, text, { Dismiss: () => notify(kind, "") });
}

export const complain = (text, kind = "error") => announce(text, kind);

// Helpers for the document. Names only ever become text nodes.
export const UNKNOWN = "(unknown)";
export const SKIPPED = "";

export const $ = (id) => document.getElementById(id);
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const imageAddress = (id, size) => `images/${size}/${id}`;
export const frameAddress = (id) => `frames/large/${id}`;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Replacing a button between its press and its release would lose the click, so equal children are left as they are.
export function fill(parent, children) {
  if (children.map((child) => child.outerHTML).join("") !== parent.innerHTML) parent.replaceChildren(...children);
}

// The second click of a double click is meant for what the first one saw.
export function singleClick(action) {
  return (event) => event.detail > 1 || action();
}

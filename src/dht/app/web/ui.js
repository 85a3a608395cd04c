// The design system's components. Users' text reaches the page only as text nodes and attribute
// values: nothing in the app sets innerHTML.
import { toast } from "./state.js";
import htm from "./vendor/htm.js";
import icons from "./vendor/lucide.js";
import { useLayoutEffect, useRef, useState } from "./vendor/preact-hooks.js";
import { h } from "./vendor/preact.js";

export * from "./vendor/preact-hooks.js";
export const html = htm.bind(h);
export const classes = (...names) => names.filter(Boolean).join(" ");

const TONE_ICONS = { good: "circle-check", warn: "triangle-alert", bad: "circle-x", info: "info" };
const DECISION_TONES = { pass: "good", review: "warn", reject: "bad", error: "odd" };

export const Icon = ({ name }) =>
  html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true">${icons[name].map(([tag, attributes]) => h(tag, attributes))}</svg>`;

/** `kind` is primary, quiet or danger. With an `icon` and no text, `title` names it. */
export function Button({ kind, icon, shortcut, pressed, busy, children, class: more, ...rest }) {
  const hasText = children !== undefined;
  return html`<${rest.href ? "a" : "button"} type=${rest.href ? undefined : "button"} aria-label=${hasText ? undefined : rest.title}
    aria-pressed=${pressed} aria-busy=${busy} aria-keyshortcuts=${shortcut} ...${rest} disabled=${rest.disabled || busy}
    title=${rest.title && shortcut ? `${rest.title} (${shortcut})` : rest.title} class=${classes("button", kind, !hasText && "square", more)}>
    ${icon && html`<${Icon} name=${icon} />`}${hasText && html`<span>${children}</span>`}
    ${hasText && shortcut && html`<kbd aria-hidden="true">${shortcut}</kbd>`}
  <//>`;
}

/** `tone` is good, warn, bad, info or odd. */
export const Badge = ({ tone, children, ...rest }) => html`<span class=${classes("badge", tone)} ...${rest}>${children}</span>`;
export const Decision = ({ value }) => html`<span class="badge decision ${DECISION_TONES[value]}">${value}</span>`;

export const Notice = ({ tone = "info", children, actions, ...rest }) =>
  html`<div class="notice ${tone}" role=${tone === "bad" ? "alert" : "status"} ...${rest}>
    <${Icon} name=${TONE_ICONS[tone]} /><div>${children}</div>${actions}
  </div>`;

/** A request's failure. The shell tells of a lost connection and of a missing token. */
export const Problem = ({ error }) => (error && ![0, 401].includes(error.status) ? html`<${Notice} tone="bad">${error.message}<//>` : null);

/** A screen's frame. With `fill` it takes the window's height, and does not scroll on a wide one. */
export const Page = ({ title, lead, actions, fill, children, class: more }) =>
  html`<div class=${classes("page", fill && "fill", more)}>
    <header class="page-head">
      <div><h1>${title}</h1>${lead && html`<p class="muted">${lead}</p>`}</div>
      ${actions && html`<div class="row">${actions}</div>`}
    </header>
    ${children}
  </div>`;

export const Card = ({ title, actions, children, class: more, ...rest }) =>
  html`<section class=${classes("card", more)} ...${rest}>
    ${title && html`<header><h2>${title}</h2>${actions && html`<div class="row">${actions}</div>`}</header>`}${children}
  </section>`;

export const Stat = ({ label, value, note, tone, ...rest }) =>
  html`<div class=${classes("stat", tone)} ...${rest}><span>${label}</span><strong>${value}</strong>${note && html`<small>${note}</small>`}</div>`;

export const Field = ({ label, hint, children }) =>
  html`<label class="field"><span>${label}</span>${children}${hint && html`<small>${hint}</small>`}</label>`;

/** `options` is a list of [value, text]. */
export const Segments = ({ label, options, value, onChange }) =>
  html`<div class="segments" role="group" aria-label=${label}>
    ${options.map(([each, text]) => html`<button type="button" aria-pressed=${each === value} onClick=${() => onChange(each)}>${text}</button>`)}
  </div>`;

/** `rows` is a list of [name, value]. Those without a value are left out. */
export const Facts = ({ rows }) =>
  html`<dl class="facts">${rows.filter(([, value]) => value || value === 0).map(([name, value]) => html`<dt>${name}</dt><dd>${value}</dd>`)}</dl>`;

export const Empty = ({ icon = "inbox", title, children }) =>
  html`<div class="empty"><${Icon} name=${icon} /><h2>${title}</h2>${children && html`<div class="muted">${children}</div>`}</div>`;

export const Spinner = () => html`<div class="spinner" role="progressbar" aria-label="Loading"></div>`;

/** Open for as long as it is drawn. Without `onClose`, the user cannot close it. */
export function Dialog({ title, onClose, wide, actions, children, ...rest }) {
  const dialog = useRef();
  useLayoutEffect(() => {
    const element = dialog.current;
    element.showModal();
    return () => element.close(); // which gives the focus back
  }, []);
  const cancel = (event) => (event.preventDefault(), onClose?.());
  return html`<dialog ref=${dialog} class=${classes(wide && "wide")} aria-label=${title} closedby=${onClose ? undefined : "none"} onCancel=${cancel} ...${rest}>
    <header><h2 class="grow">${title}</h2>${actions}${onClose && html`<${Button} kind="quiet" icon="x" title="Close" onClick=${onClose} />`}</header>
    ${children}
  </dialog>`;
}

/** A form's onSubmit, which hands `run` the form's named fields. */
export const submitted = (run) => (event) => {
  event.preventDefault();
  run(Object.fromEntries(new FormData(event.target)), event.target);
};

/** [run, busy]. `run` does nothing while it is busy, and shows a failure as a toast. */
export function useAction(action) {
  const [busy, setBusy] = useState(false);
  const running = useRef(false);
  async function run(...values) {
    if (running.current) return;
    setBusy((running.current = true));
    try {
      return await action(...values);
    } catch (error) {
      toast(error.message, { tone: "bad" });
    } finally {
      setBusy((running.current = false));
    }
  }
  return [run, busy];
}

/**
 * Shortcuts, such as { x: run, enter: run, "ctrl+z": run, "ctrl+shift+z": run }. None fires while
 * the user types, or behind a dialog: name the element `within` a dialog to have them there.
 * A held key fires once, unless `repeat` is set. With `first`, they go before any others.
 */
export function useKeys(keys, { within, repeat = false, first = false } = {}) {
  const latest = useRef();
  latest.current = keys;
  useLayoutEffect(() => {
    function press(event) {
      const { target } = event;
      const dialog = [...document.querySelectorAll("dialog[open]")].pop();
      if (event.defaultPrevented || event.altKey || event.isComposing || (dialog && !dialog.contains(within?.current))) return;
      if (target.matches("input:not([type=checkbox], [type=range], [type=file]), textarea, select")) return;
      // On a French keyboard the digits need Shift, so they go by their place.
      const isDigit = /^Digit[1-9]$/.test(event.code) && !event.shiftKey;
      const key = isDigit ? event.code.at(-1) : event.key.toLowerCase();
      if (["enter", " "].includes(key) && target.matches("button, a, summary, input")) return;
      if (key.startsWith("arrow") && target.matches("input")) return;
      const name = event.ctrlKey || event.metaKey ? `ctrl+${event.shiftKey ? "shift+" : ""}${key}` : key;
      if (!Object.hasOwn(latest.current, name) || !latest.current[name]) return;
      event.preventDefault();
      if (repeat || !event.repeat) latest.current[name](event);
    }
    addEventListener("keydown", press, first);
    return () => removeEventListener("keydown", press, first);
  }, []);
}

/** The colour of the class at `index`, as a CSS value. */
export const classColour = (index) => `var(--class-${index % 8})`;

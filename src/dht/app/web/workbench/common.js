// What the workbench's screens share.
import { api } from "../api.js";
import { count, percent } from "../format.js";
import { link, requireOperator } from "../state.js";
import { Badge, Button, classColour, Empty, html, Notice, useAction } from "../ui.js";

export const stylesheets = [import.meta.resolve("./workbench.css")];

export const VERDICT_TONES = { fit: "good", provisional: "warn", "not fit": "bad" };
export const sentence = (text) => text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase());

/** Sends a change with the name of whoever makes it. Resolves to null if they give none. */
export async function signed(method, path, body, options) {
  const by = await requireOperator();
  return by ? api[method](`workbench/${path}`, { ...body, by }, options) : null;
}

export function colourOf(classes, name) {
  const known = classes.find((each) => each.name === name);
  return known?.is_good ? "var(--good)" : known ? classColour(known.place - 1) : "var(--muted)";
}

export const Dot = ({ colour }) => html`<i class="dot" style=${{ background: colour }}></i>`;

/** A sentence of the product's, whose commands stand between backticks. */
export const Prose = ({ text }) => text.split(/`((?:dht |--)[^`]*)`/).map((part, at) => (at % 2 ? html`<code>${part}</code>` : part));

export const Sentences = ({ list }) => html`<ul class="sentences">${list.map((text) => html`<li><${Prose} text=${text} /></li>`)}</ul>`;

export const Status = ({ verdict }) => html`<${Badge} tone=${VERDICT_TONES[verdict.status]}>${sentence(`${verdict.status} `)}<//>`;

const HEADLINES = { fit: "Fit for the line", provisional: "Provisional", "not fit": "Not fit for the line" };

export function Verdict({ verdict: { status, causes: [first, ...others] } }) {
  return html`<${Notice} tone=${VERDICT_TONES[status]} data-verdict=${status}>
    <strong>${HEADLINES[status]}.</strong>${" "}<${Prose} text=${sentence(first.replace(/^The model is provisional: /, ""))} />
    ${others.length > 0 && html`<details><summary>${others.length} more ${others.length > 1 ? "causes" : "cause"}</summary><${Sentences} list=${others} /></details>`}
  <//>`;
}

export const outOf = (rate) => (rate?.parts ? `${count(rate.count)} of ${count(rate.parts)}` : "–");
export const reviewLoad = ({ reviewed, images }) => percent(images ? reviewed / images : null);

export function origin({ origin, parent, images }) {
  if (origin === "adjusted") return `Model ${parent} with other limits`;
  return `${origin === "imported" ? "Trained elsewhere" : "Trained"} on ${count(images)} images`;
}

export const ModelChoice = ({ label, models, live, value, onChange }) =>
  html`<select aria-label=${label} value=${value} onChange=${(event) => onChange(Number(event.target.value))}>
    ${models.map(({ number }) => html`<option key=${number} value=${number}>Model ${number}${number === live ? " (on the line)" : ""}</option>`)}
  </select>`;

export const NoModel = ({ children }) =>
  html`<${Empty} icon="graduation-cap" title="There is no model yet">
    <p>Label some images, and train one.</p>
    <div class="row"><${Button} kind="primary" href=${link("train")}>Go to Train<//>${children}</div>
  <//>`;

export const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;

/** A job under way. With `onCancelled` it can be cancelled. */
export function Running({ job, onCancelled }) {
  const [cancel, busy] = useAction(async () => (await api.delete(`workbench/jobs/${job.kind}`), onCancelled()));
  return html`<div class="running" role="status">
    <div class="grow stack">
      <div class="row">
        <strong class="grow">${job.step}</strong>
        <span class="muted">${job.total ? `${count(job.done)} of ${count(job.total)} · ` : ""}${clock(job.seconds)}</span>
      </div>
      ${job.total ? html`<progress key="counted" aria-label=${job.step} value=${job.done} max=${job.total}></progress>` : html`<div class="pulse"></div>`}
    </div>
    ${onCancelled && html`<${Button} busy=${busy} onClick=${cancel}>Cancel<//>`}
  </div>`;
}

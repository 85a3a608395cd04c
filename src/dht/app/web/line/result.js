// A model's result, as Review, History and Try show it.
import { figure, fileName, percent } from "../format.js";
import { Decision, html } from "../ui.js";

export const stylesheet = import.meta.resolve("./line.css");

const NEAR = 24; // pixels round the peak that a close-up shows at least

const sizeOf = (region) => (region.length_mm === undefined ? `${figure(region.length)} px` : `${figure(region.length_mm)} mm`);

export const nameOf = (record) => record.part || fileName(record.image) || `#${record.id}`;
export const sentence = (text) => text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).replace(/(?<![.!?])$/, ".");

export const shapesOf = ({ regions }) =>
  (regions ?? []).map((region) => ({ kind: "polygon", points: region.polygon, label: `${region.label}, ${sizeOf(region)}`, proposed: true }));

export const focusOf = ({ regions, peak }) => regions?.[0]?.box ?? (peak ? [peak.x - NEAR, peak.y - NEAR, peak.x + NEAR, peak.y + NEAR] : undefined);

export const Headline = ({ record, notes = [] }) =>
  html`<header class="headline">
    <div><h2 class="clip" title=${record.label}>${record.label ?? "Not judged"}</h2><${Decision} value=${record.decision} /></div>
    <p class="muted clip">${[record.confidence != null && `${percent(record.confidence)} confident`, ...notes].filter(Boolean).join(" · ")}</p>
  </header>`;

/** `rows` is a list of { label, share, text }. With `onPick`, each is a button. */
export const Bars = ({ rows, picked, onPick }) =>
  html`<div class="bars">
    ${rows.map(({ label, share, text }) => html`
      <${onPick ? "button" : "div"} aria-pressed=${onPick && label === picked} onClick=${onPick && (() => onPick(label))}>
        <span class="clip" title=${label}>${label}</span><span class="bar"><span style=${{ width: `${100 * share}%` }}></span></span><span>${text}</span>
      <//>`)}
  </div>`;

export function Scores({ record }) {
  const likeliest = Object.entries(record.probabilities ?? {}).sort(([, a], [, b]) => b - a).slice(0, 4);
  return html`
    ${likeliest.length > 1 && html`<${Bars} rows=${likeliest.map(([label, share]) => ({ label, share, text: percent(share) }))} />`}
    ${record.regions?.length > 0 && html`<table>
      <thead><tr><th>Defect</th><th class="number">Length</th><th class="number">Area</th></tr></thead>
      <tbody>${record.regions.map((region) => html`<tr>
        <td>${region.label}</td><td class="number">${sizeOf(region)}</td>
        <td class="number">${region.area_mm2 === undefined ? `${figure(region.area)} px²` : `${figure(region.area_mm2)} mm²`}</td>
      </tr>`)}</tbody>
    </table>`}`;
}

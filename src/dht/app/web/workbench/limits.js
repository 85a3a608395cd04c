// The controls for a model's limits, tolerances and zones.
import { plural } from "../format.js";
import { Button, Card, Dialog, Empty, Field, html, Segments, useState } from "../ui.js";
import { Viewer } from "../viewer/viewer.js";
import { Prose, sentence } from "./common.js";

const RATES = [0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.3];
const CONFIDENCES = [0.5, 0.6, 0.7, 0.75, 0.8, 0.9, 0.95, 0.99];
const NOVELTIES = [0.8, 0.9, 1, 1.1, 1.25, 1.5, 2, 3];
const asLimit = (rate) => `${Number((100 * rate).toPrecision(4))}%`;
const without = (object, name) => Object.fromEntries(Object.entries(object).filter(([key]) => key !== name));
const own = (object, name) => (Object.hasOwn(object, name) ? object[name] : undefined);

function Slider({ label, hint, steps, value, saved, show = asLimit, onChange }) {
  const stops = [...new Set([...steps, saved, value])].sort((a, b) => a - b);
  return html`<label class="slider">
    <span class="grow">${label}</span><output>${show(value)}</output>
    <input type="range" aria-label=${label} aria-valuetext=${show(value)} min="0" max=${stops.length - 1} value=${stops.indexOf(value)}
      onInput=${(event) => onChange(stops[event.target.value])} />
    ${hint && html`<small class="muted">${hint}</small>`}
  </label>`;
}

export function Limits({ model, limits, onChange }) {
  const saved = model.limits;
  const set = (more) => onChange({ ...limits, ...more });
  const slider = (name, label, hint, more) =>
    html`<${Slider} label=${label} hint=${hint} steps=${RATES} value=${limits[name]} saved=${saved[name]} onChange=${(value) => set({ [name]: value })} ...${more} />`;
  const sureness = (hint) => slider("min_confidence", "Least confidence", hint, { steps: CONFIDENCES });
  const novelty = slider("max_novelty", "Most novelty", "An image more unlike the training images goes to review.", { steps: NOVELTIES, show: String });
  if (!model.good) return html`<${Card} title="Limits">${sureness("A class named less surely goes to review.")}${novelty}<//>`;
  function setOwn(name, text) {
    const others = without(limits.max_escape_of, name);
    set({ strict: true, max_escape_of: text ? { ...others, [name]: Number(text) } : others });
  }
  return html`<${Card} title="Limits">
    ${slider("max_escape", "Escape limit", "Defective parts that may pass.", { onChange: (value) => set({ max_escape: value, strict: saved.strict || value !== saved.max_escape }) })}
    ${slider("max_overkill", "Overkill limit", "Good parts that may be rejected without review.")}
    <label class="check"><input type="checkbox" checked=${limits.strict} onChange=${(event) => set({ strict: event.target.checked })} />
      Hold to the escape limit, however few the defects</label>
    <details open=${Object.keys(saved.max_escape_of).length > 0}>
      <summary>More limits</summary>
      <div class="stack">
        ${model.classes.map((name) => html`<label class="row"><span class="grow clip">Escapes of ${name}</span>
          <select value=${own(limits.max_escape_of, name) ?? ""} onChange=${(event) => setOwn(name, event.target.value)}>
            <option value="">As above</option>
            ${[...new Set([...RATES, own(saved.max_escape_of, name) ?? RATES[0]])].map((rate) => html`<option value=${rate}>${asLimit(rate)}</option>`)}
          </select></label>`)}
        ${novelty}${sureness("A defect named less surely is never tolerated.")}
      </div>
    </details>
  <//>`;
}

/** A class with no figure at all is not tolerated. */
function ToleranceTable({ labels, unit, classes, onChange }) {
  const columns = [["max_length", "Length", unit], ["max_area", "Area", `${unit}²`], ["max_count", "Count"]];
  function set(name, field, text) {
    const next = { max_length: null, max_area: null, max_count: null, ...own(classes, name), [field]: text === "" ? null : Number(text) };
    onChange(Object.values(next).some((value) => value !== null) ? { ...classes, [name]: next } : without(classes, name));
  }
  return html`<table class="tolerances">
    <thead><tr><th>At most</th>${columns.map(([, title, unit]) => html`<th>${title}${unit && html`<br />${unit}`}</th>`)}</tr></thead>
    <tbody>${labels.map((name) => html`<tr key=${name}><td class="clip" title=${name}>${name}</td>
      ${columns.map(([field, title]) => html`<td><input type="number" min="0" step=${field === "max_count" ? 1 : "any"} placeholder="–" aria-label="${title} of ${name}"
        defaultValue=${own(classes, name)?.[field] ?? ""} onInput=${(event) => set(name, field, event.target.value)} /></td>`)}
    </tr>`)}</tbody>
  </table>`;
}

function Zones({ model, zones, picture, onChange, onClose }) {
  const [selected, setSelected] = useState(zones.length ? 0 : null);
  const shapes = zones.map((zone) => ({ kind: "polygon", points: zone.polygon, label: zone.name, zone }));
  function fromShape({ kind, points, zone }, at) {
    const [[x0, y0], [x1, y1]] = points;
    const polygon = kind === "box" ? [[x0, y0], [x1, y0], [x1, y1], [x0, y1]] : points;
    return { name: `Zone ${at + 1}`, ignore: false, classes: {}, ...zone, polygon };
  }
  const zone = zones[selected];
  const set = (more) => onChange(zones.with(selected, { ...zone, ...more }));
  return html`<${Dialog} wide title="Zones" onClose=${onClose}>
    <div class="split">
      ${picture ? html`<${Viewer} src=${picture.src} shapes=${shapes} onChange=${(next) => onChange(next.map(fromShape))} selected=${selected} onSelect=${setSelected} />`
        : html`<${Empty} icon="image" title="No image to draw on">Label a good part first.<//>`}
      <div class="stack">
        <p class="muted">Draw a box (B) or a polygon (P) round a place that is ignored, or that has tolerances of its own. Parts must lie alike in every image.</p>
        <div class="row">${zones.map(({ name }, at) => html`<${Button} pressed=${at === selected} onClick=${() => setSelected(at)}>${name}<//>`)}</div>
        ${zone && html`<div class="stack" key="${selected} ${zones.length}">
          <${Field} label="Name"><input defaultValue=${zone.name} maxlength="100" onInput=${({ target }) => target.value.trim() && set({ name: target.value.trim() })} /><//>
          <div><${Segments} label="Defects here" options=${[[false, "Own tolerances"], [true, "Ignored"]]} value=${zone.ignore} onChange=${(ignore) => set({ ignore, classes: {} })} /></div>
          ${!zone.ignore && html`<${ToleranceTable} labels=${model.labels} unit=${model.unit} classes=${zone.classes} onChange=${(classes) => set({ classes })} />`}
        </div>`}
        <${Button} kind="primary" onClick=${onClose}>See the effect<//>
      </div>
    </div>
  <//>`;
}

export function Tolerances({ model, limits, picture, onChange }) {
  const [isOpen, setOpen] = useState(false);
  const { classes, zones } = limits.tolerances;
  function set(more) {
    const next = { classes, zones, ...more };
    const unit = next.zones.length || Object.keys(next.classes).length ? model.unit : model.limits.tolerances.unit;
    onChange({ ...limits, tolerances: { unit, ...next } });
  }
  if (model.no_tolerances) return html`<${Card} title="Tolerances"><p class="muted"><${Prose} text=${sentence(model.no_tolerances)} /></p><//>`;
  return html`<${Card} title="Tolerances" actions=${html`<${Button} icon="square-dashed" onClick=${() => setOpen(true)}>${zones.length ? plural(zones.length, "zone") : "Zones"}<//>`}>
    <${ToleranceTable} labels=${model.labels} unit=${model.unit} classes=${classes} onChange=${(next) => set({ classes: next })} />
    <small class="muted">The defects that the drawing allows. A class with no figure is never tolerated.</small>
    ${isOpen && html`<${Zones} model=${model} zones=${zones} picture=${picture} onChange=${(next) => set({ zones: next })} onClose=${() => setOpen(false)} />`}
  <//>`;
}

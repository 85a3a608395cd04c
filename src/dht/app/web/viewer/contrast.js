// Which of the image's own values are shown as black and as white.
import { figure } from "../format.js";
import { Button, html, useAction } from "../ui.js";
import { fetchPicture } from "./pictures.js";

export function Contrast({ stage, onChange }) {
  const { low, high, least, most, depth } = stage.info;
  // A hot pixel must not squeeze the useful range into the slider's first step.
  const span = high - low;
  const [min, max] = depth === 8 ? [0, 255] : [Math.max(Math.min(least, low), low - 2 * span), Math.min(Math.max(most, high), high + 2 * span)];
  const step = depth === 32 ? (max - min) / 500 : 1;
  const [stretch] = useAction(async () => {
    const { src } = stage;
    const { url, info } = await fetchPicture(src, { size: 16, box: stage.visible, stretch: true });
    URL.revokeObjectURL(url);
    if (src === stage.src) onChange({ low: info.low, high: info.high });
  });
  const slider = (name, value, changed) => html`<label>
    <span>${name}</span>
    <input type="range" min=${min} max=${max} step=${step} value=${value} onChange=${(event) => onChange(changed(event.target.valueAsNumber))} />
    <output>${depth === 32 ? figure(value) : Math.round(value)}</output>
  </label>`;
  return html`<div class="contrast" role="group" aria-label="Contrast">
    ${slider("Black", low, (value) => ({ low: Math.min(value, high - step), high }))}
    ${slider("White", high, (value) => ({ low, high: Math.max(value, low + step) }))}
    <div class="row">
      <${Button} title="Take black and white from what is in sight" onClick=${stretch}>Stretch<//>
      <${Button} onClick=${() => onChange({ low: least, high: most })}>Full range<//>
      <${Button} onClick=${() => onChange(null)}>Reset<//>
    </div>
  </div>`;
}

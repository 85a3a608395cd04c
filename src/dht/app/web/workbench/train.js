// Train: what there is to learn from, the job, and what it found in the images.
import { useApi } from "../api.js";
import { count, percent, plural, when } from "../format.js";
import { link } from "../state.js";
import { Button, Card, Field, html, Notice, Page, Problem, Spinner, Stat, submitted, useAction, useState } from "../ui.js";
import { clock, colourOf, Dot, origin, outOf, reviewLoad, Running, sentence, Sentences, signed, Verdict } from "./common.js";
import { Editor } from "./editor.js";
import { Grid } from "./grid.js";

export { stylesheets } from "./common.js";

const EFFORTS = [["fast", "Fast"], ["balanced", "Balanced: also fine-tunes"], ["best", "Best: fine-tunes for longer"]];
const SETS = 12; // of a finding, at first

function Material({ overview, readiness }) {
  const used = overview.classes.filter(({ images }) => images > 0);
  const hasGood = used.some(({ is_good }) => is_good);
  return html`<${Card} title="What it learns from" actions=${overview.unlabelled > 0 && html`<a href=${link("label")}>${plural(overview.unlabelled, "image")} not labelled</a>`}>
    ${used.length === 0 && html`<p class="muted">Nothing is labelled yet. About 60 good parts are enough to start.</p>`}
    <div class="material">
      ${used.map(({ name, images, is_good }) => {
        const needed = is_good ? readiness.needed_good : readiness.needed_of_each;
        return html`<span class="name"><${Dot} colour=${colourOf(overview.classes, name)} /><span class="clip" title=${name}>${name}</span></span>
          <progress aria-label="${name}: ${images} of ${needed}" value=${images} max=${needed}></progress><span class="number">${count(images)}</span>`;
      })}
    </div>
    ${used.length > 0 && html`<p class="muted">
      You can train with far fewer than a full bar. To show the limits, and so be more than provisional, a model needs ${count(readiness.needed_good)} good
      parts, ${count(readiness.needed_of_each)} of each defect, and ${count(readiness.needed_in_all)} defects in all.</p>`}
    ${used.length > 0 && !hasGood && html`<${Notice} tone="warn">No class is named as good, so no part will pass. Label good parts, or name the good class under More settings.<//>`}
  <//>`;
}

function Order({ overview, readiness, onStarted }) {
  const { settings, job, answers, refusal, limits_of } = readiness;
  const used = overview.classes.filter(({ images }) => images > 0);
  const number = (text) => (text ? Number(text) : null);
  const [start, busy] = useAction(async (fields) => {
    const { effort, good, test, answers, scale, smallest } = fields;
    const order = { effort, good: good || null, test_fraction: test ? 0.2 : null, use_answers: Boolean(answers), mm_per_px: number(scale), min_defect_px: number(smallest) };
    await signed("post", "training", order);
    onStarted();
  });
  if (refusal) return html`<${Card} title="Training"><${Notice} tone="warn">${refusal}<//><//>`;
  const notes = job?.notes.length > 0 && html`<details><summary class="muted">The job's messages</summary><${Sentences} list=${job.notes} /></details>`;
  if (job?.state === "running") {
    return html`<${Card} title="Training">
      <${Running} job=${job} onCancelled=${onStarted} />
      <p class="muted">Started by ${job.by}. You can close this tab: training goes on, and gives way to the line.</p>${notes}
    <//>`;
  }
  const choice = (options, value) => options.map(([each, text]) => html`<option value=${each} defaultSelected=${each === value}>${text}</option>`);
  return html`<${Card} title="Training">
    ${job?.state === "failed" && html`<${Notice} tone="bad"><strong>Training stopped.</strong> ${sentence(job.error)}<//>`}
    ${job?.state === "cancelled" && html`<${Notice}>Training was cancelled. The next one reuses the images that it had read.<//>`}
    ${job?.state === "done" && html`<${Notice} tone="good">Model ${job.model} was trained in ${clock(job.seconds)}.<//>`}
    ${job?.notes.filter((note) => note.includes("not carried over")).map((note) => html`<${Notice} tone="warn">${note}<//>`)}
    <form class="stack" onSubmit=${submitted(start)}>
      <div class="pair">
        <${Field} label="Effort"><select name="effort">${choice(EFFORTS, settings.effort)}</select><//>
        <${Field} label="Millimetres per pixel"><input name="scale" type="number" min="0.000001" max="1000" step="any" placeholder="Optional" defaultValue=${settings.mm_per_px ?? ""} /><//>
      </div>
      ${answers > 0 && html`<label class="check"><input name="answers" type="checkbox" defaultChecked /> Also learn from ${plural(answers, "answer")} given on the line</label>`}
      <details open=${Boolean(settings.good || settings.min_defect_px || settings.test_fraction)}>
        <summary>More settings</summary>
        <div class="stack">
          <div class="pair">
            <${Field} label="The good class"><select name="good">${choice([["", "By its name"], ...used.map(({ name }) => [name, name])], settings.good ?? "")}</select><//>
            <${Field} label="Smallest defect, in pixels"><input name="smallest" type="number" min="1" step="any" placeholder="Optional" defaultValue=${settings.min_defect_px ?? ""} /><//>
          </div>
          <label class="check"><input name="test" type="checkbox" defaultChecked=${Boolean(settings.test_fraction)} /> Keep a fifth of the parts for a final test</label>
        </div>
      </details>
      <div class="row">
        <${Button} kind="primary" type="submit" icon="play" busy=${busy} disabled=${!used.length && !answers}>Train<//>
        ${limits_of && html`<span class="muted">It keeps the limits and tolerances of model ${limits_of}.</span>`}
      </div>
    </form>
    ${notes}
  <//>`;
}

function Finding({ finding: { message, sets, count: all }, overview, onOpen }) {
  const [most, setMost] = useState(SETS);
  const isSingly = sets.every((set) => set.length === 1);
  const caption = ({ label, suggestion }) => html`<small class="clip">${label ?? "No label"}${suggestion && suggestion !== label && html`<span class="muted"> or ${suggestion}?</span>`}</small>`;
  const grid = (tiles, among) => html`<${Grid} tiles=${tiles} size=${104} aspect=${overview.aspect} caption=${caption} onOpen=${(start) => onOpen({ tiles: among, start })} />`;
  return html`<section class="stack finding-sets">
    <h3>${sentence(message)}</h3>
    ${sets.length > 0 && (isSingly ? grid(sets.slice(0, 2 * most).flat(), sets.flat())
      : html`<div class="sets">${sets.slice(0, most).map((set) => html`<div style=${{ "--members": Math.min(set.length, 6) }}>${grid(set, set)}</div>`)}</div>`)}
    ${sets.length > (isSingly ? 2 * most : most) ? html`<div><${Button} onClick=${() => setMost(Infinity)}>Show all<//></div>`
      : sets.length > 0 && all > sets.length && html`<p class="muted">The report lists all ${count(all)}.</p>`}
  </section>`;
}

function Newest({ model, overview }) {
  const { data: checks, error, reload } = useApi(`workbench/models/${model.number}/checks`);
  const [open, setOpen] = useState(null);
  const { figures } = model;
  return html`
    <${Card} title="Model ${model.number}" id="newest" actions=${html`<${Button} kind="primary" icon="scale" href=${link("judge", { model: model.number })}>Judge it<//>`}>
      <p class="muted">${origin(model)}${model.by && `, by ${model.by}`}, ${when(model.time)}. Figures are from ${figures.scope}.</p>
      <${Verdict} verdict=${model.verdict} />
      <div class="stats">
        <${Stat} label="Escapes" value=${outOf(figures.escapes)} /><${Stat} label="Overkill" value=${outOf(figures.overkill)} />
        <${Stat} label="To review" value=${reviewLoad(figures)} /><${Stat} label="Right class" value=${percent(figures.accuracy)} />
      </div>
      ${checks?.advice.length > 0 && html`<h3>What would help most</h3><${Sentences} list=${checks.advice} />`}
      ${checks?.notes.length > 0 && html`<h3>Checks of the model</h3><${Sentences} list=${checks.notes} />`}
    <//>
    <${Problem} error=${error} />
    ${checks && html`<${Card} title="Checks of the images" id="findings">
      ${checks.findings.length === 0 && html`<p class="muted">Training found no broken file, copy or doubtful label.</p>`}
      ${checks.findings.map((finding) => html`<${Finding} finding=${finding} overview=${overview} onOpen=${setOpen} />`)}
    <//>`}
    ${open && html`<${Editor} ...${open} onClose=${() => (setOpen(null), reload())} />`}`;
}

export default function Train() {
  const readiness = useApi("workbench/training", {}, { every: 700 });
  const { data: overview, error } = useApi("workbench/labels", {}, { every: 5000 });
  const models = useApi("workbench/models", { after: readiness.data?.limits_of }, { keep: true });
  const newest = models.data?.models[0];
  return html`<${Page} class="narrow" title="Train" lead="Each training makes a new model. The line keeps its own until you release another.">
    <${Problem} error=${readiness.error ?? error ?? models.error} />
    ${overview && readiness.data ? html`
      <div class="columns">
        <${Material} overview=${overview} readiness=${readiness.data} />
        <${Order} overview=${overview} readiness=${readiness.data} onStarted=${readiness.reload} />
      </div>
      ${newest && html`<${Newest} key=${newest.number} model=${newest} overview=${overview} />`}` : !readiness.error && !error && html`<${Spinner} />`}
  <//>`;
}

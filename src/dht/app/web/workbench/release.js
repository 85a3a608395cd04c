// Release: put a model on the line, go back to an earlier one, and see who did so when.
import { api, useApi } from "../api.js";
import { shortHash, when } from "../format.js";
import { link, requireOperator, toast } from "../state.js";
import { Badge, Button, Card, Dialog, Facts, Field, html, Notice, Page, Problem, Spinner, submitted, useAction, useRef, useState } from "../ui.js";
import { NoModel, origin, outOf, reviewLoad, signed, Status, Verdict } from "./common.js";
import { Outcome } from "./compare.js";

export { stylesheets } from "./common.js";

const PATIENT = { timeout: 600_000 }; // golden samples take their time

function Confirm({ model, replaces, isReturn, onDone }) {
  const [failure, setFailure] = useState(null);
  const { data: compared } = useApi(replaces && !isReturn ? `workbench/models/${model.number}/comparisons/${replaces}` : null);
  const isDoubtful = !isReturn && (model.verdict.status === "not fit" || compared?.result?.verdict === "worse");
  const [release, busy] = useAction(async ({ note, force }) => {
    const done = await signed("post", "releases", { model: model.number, replaces, note, force: Boolean(force) }, PATIENT).catch(setFailure);
    if (done) (toast(`Model ${model.number} is on the line.`), onDone());
  });
  return html`<${Dialog} title="${isReturn ? "Roll back to" : "Release"} model ${model.number}" onClose=${onDone}>
    <form class="stack" onSubmit=${submitted(release)}>
      <p>From the next part on, it decides${replaces ? ` in place of model ${replaces}` : ""}. The line does not stop.</p>
      <${Verdict} verdict=${model.verdict} />
      ${compared && (compared.result ? html`<${Outcome} result=${compared.result} />`
        : html`<p class="muted">It has not been <a href=${link("judge", { model: model.number })}>compared</a> with model ${replaces}.</p>`)}
      <${Field} label=${isDoubtful ? "Why" : "Note (optional)"}><input name="note" maxlength="500" autocomplete="off" required=${isDoubtful} autofocus /><//>
      ${isDoubtful && html`<label class="check"><input name="force" type="checkbox" required /> Release it all the same</label>`}
      ${failure && html`<${Notice} tone="bad">${failure.message}<//>`}
      <${Button} kind="primary" type="submit" busy=${busy}>${isReturn ? "Roll back" : "Release"}<//>
    </form>
  <//>`;
}

function AddModel({ onAdded }) {
  const input = useRef();
  const [add, busy] = useAction(async ({ target }) => {
    const [[file], by] = [target.files, await requireOperator()];
    const added = file && by && (await api.post("workbench/models", file, { params: { by }, ...PATIENT }).finally(() => (target.value = "")));
    if (added) (toast(`That file is model ${added.number}.`), onAdded());
  });
  return html`<input ref=${input} type="file" accept=".dht" hidden onChange=${add} />
    <${Button} icon="upload" busy=${busy} onClick=${() => input.current.click()}>Add a model file<//>`;
}

function Live({ data: { models, live, records, file, refusal }, onRollBack }) {
  const model = models.find(({ number }) => number === live);
  const earlier = records.find(({ number }) => number && number !== live);
  const [since] = records;
  return html`<${Card} id="live" title="On the line" actions=${earlier && html`<${Button} icon="undo-2" onClick=${() => onRollBack(earlier.number)}>Roll back to model ${earlier.number}<//>`}>
    ${refusal && html`<${Notice} tone="bad">The line's file was replaced, and refused: ${refusal}<//>`}
    ${model ? html`<div class="row"><span class="large">Model ${live}</span><${Status} verdict=${model.verdict} /></div>` : html`<p class="muted">Nothing has been released yet.</p>`}
    <${Facts} rows=${[
      ["Since", model && since && `${when(since.time)}${since.by ? `, by ${since.by}` : ""}`],
      ["Classes", model?.classes.join(", ")],
      ["Images go to", model && html`<code>POST ${new URL("v1/predict", location.href).href}</code>`],
      ["Its file", model && html`<code>${file}</code>`],
    ]} />
  <//>`;
}

function Model({ model, isLive, isReturn, onRelease }) {
  const { number, figures } = model;
  const [download, busy] = useAction(() => api.download(`workbench/models/${number}/file`, {}, `model-${number}.dht`));
  return html`<li data-model=${number}>
    <div class="about">
      <div class="row"><a href=${link("judge", { model: number })}><strong>Model ${number}</strong></a><${Status} verdict=${model.verdict} />${isLive && html`<${Badge} tone="info">On the line<//>`}</div>
      <small class="muted">${origin(model)}${model.by && `, by ${model.by}`}, ${when(model.time)}</small>
    </div>
    <dl>${[["Escapes", outOf(figures.escapes)], ["Overkill", outOf(figures.overkill)], ["To review", reviewLoad(figures)]].map(([name, value]) => html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>
    <div class="row acts">
      <${Button} icon="download" title="Download model ${number}" busy=${busy} onClick=${download} />
      <${Button} kind=${isReturn || isLive ? undefined : "primary"} disabled=${isLive} onClick=${onRelease}>${isReturn && !isLive ? "Roll back" : "Release"}<//>
    </div>
  </li>`;
}

const Records = ({ records }) =>
  html`<${Card} title="Record" id="record">
    ${records.length === 0 && html`<p class="muted">Each release is noted here, with who made it and when.</p>`}
    <ol class="timeline">${records.map(({ time, number, hash, by, note }, at) => html`<li>
      <strong>${records.slice(at + 1).some((each) => each.hash === hash) ? "Back to model" : "Model"} ${number ?? shortHash(hash)}</strong>
      <span class="muted"> ${by ? `by ${by}` : "from its file"}, ${when(time)}</span>${note && html`<p>${note}</p>`}
    </li>`)}</ol>
  <//>`;

export default function Release() {
  const { data, error, reload } = useApi("workbench/models", {}, { every: 2000 });
  const [asked, setAsked] = useState(null);
  const wasLive = (number) => data.records.some((each) => each.number === number);
  const ask = (number) => setAsked({ model: data.models.find((each) => each.number === number), replaces: data.live, isReturn: wasLive(number) });
  const add = html`<${AddModel} onAdded=${reload} />`;
  return html`<${Page} class="narrow" title="Release" lead="Every model is kept, so any release can be taken back." actions=${data?.models.length > 0 && add}>
    <${Problem} error=${error} />
    ${!data ? !error && html`<${Spinner} />` : data.models.length === 0 ? html`<${NoModel}>${add}<//>` : html`
      <div class="columns"><${Live} data=${data} onRollBack=${ask} /><${Records} records=${data.records} /></div>
      <${Card} title="Models"><ul class="models">
        ${data.models.map((model) => html`<${Model} key=${model.number} model=${model} isLive=${model.number === data.live} isReturn=${wasLive(model.number)} onRelease=${() => ask(model.number)} />`)}
      </ul><//>`}
    ${asked && html`<${Confirm} ...${asked} onDone=${() => (setAsked(null), reload())} />`}
  <//>`;
}

// Try: what the model in service makes of images from the user's disk. Nothing is logged.
import { api, useApi } from "../api.js";
import { shortHash } from "../format.js";
import { shared } from "../state.js";
import { Badge, Button, Card, classes, Decision, Empty, Facts, html, Notice, Page, Spinner, useEffect, useKeys, useRef, useState } from "../ui.js";
import { Viewer } from "../viewer/viewer.js";
import { focusOf, Headline, Scores, sentence, shapesOf, stylesheet } from "./result.js";

export const stylesheets = [stylesheet];

const MOST = 100; // as many as the service holds
const AT_ONCE = 2;

// Each trial holds its own result, so the order in which they come back does not matter.
const trials = shared([]);
const chosen = shared(null);
let running = 0;

async function runNext() {
  const trial = trials.get().find((each) => each.file);
  if (!trial || running >= AT_ONCE) return;
  const body = new FormData();
  body.append("image", trial.file);
  trial.file = null;
  running++;
  try {
    trial.result = await api.post("try", body, { params: { product: trial.product } });
  } catch (error) {
    trial.error = error.message;
  }
  running--;
  trials.set([...trials.get()]);
  runNext();
}

function tryFiles(files, product) {
  const added = [...files].slice(0, MOST).map((file) => ({ file, name: file.name, product }));
  if (!added.length) return;
  trials.set([...added, ...trials.get()].slice(0, MOST));
  chosen.set(added[0]);
  for (let lane = 0; lane < AT_ONCE; lane++) runNext();
}

export default function Try() {
  const models = useApi("shift", {}, { every: 10_000 }).data?.models;
  const [picked, setPicked] = useState();
  const [isOver, setOver] = useState(false);
  const [all, trial, input] = [trials.use(), chosen.use(), useRef()];
  const product = picked ?? models?.[0]?.product;
  const { result, error } = trial ?? {};
  useEffect(() => {
    const listening = new AbortController();
    const { signal } = listening;
    addEventListener("dragover", () => setOver(true), { signal });
    addEventListener("dragleave", () => setOver(false), { signal });
    addEventListener("drop", (event) => (setOver(false), tryFiles(event.dataTransfer.files, product)), { signal });
    addEventListener("paste", (event) => tryFiles(event.clipboardData.files, product), { signal });
    return () => listening.abort();
  }, [product]);
  const step = (by) => () => chosen.set(all[all.indexOf(trial) + by] ?? trial);
  useKeys({ arrowup: step(-1), arrowdown: step(1) }, { repeat: true });

  const choose = html`<${Button} kind="primary" icon="upload" onClick=${() => input.current.click()}>Choose images<//>`;
  const actions = html`
    ${models?.length > 1 && html`<select aria-label="Product" value=${product} onChange=${(event) => setPicked(event.target.value)}>
      ${models.map((model) => html`<option value=${model.product}>${model.product}</option>`)}
    </select>`}
    ${trial && choose}
    <input ref=${input} id="file" type="file" multiple hidden onChange=${({ target }) => (tryFiles(target.files, product), (target.value = ""))} />`;

  return html`<${Page} title="Try an image" actions=${actions} fill>
    ${models?.length === 0 && html`<${Notice} tone="warn">No model is in service yet. Release one first.<//>`}
    ${trial ? html`<div class="split">
      ${error ? html`<div class="card"><${Empty} icon="triangle-alert" title="It could not be judged">${error}<//></div>`
        : result ? html`<${Viewer} src="try/${result.key}/picture" heat=${result.heat} shapes=${shapesOf(result)} focus=${focusOf(result)} />`
        : html`<div class="card"><${Spinner} /></div>`}
      <${Card} class="panel">
        ${result && html`<div id="result" class="stack">
          <${Headline} record=${result} />
          <p>${sentence(result.reason)}</p>
          <${Scores} record=${result} />
          <${Facts} rows=${[["File", trial.name], ["Product", trial.product], ["Model", html`<code>${shortHash(result.model)}</code>${result.provisional && " (provisional)"}`]]} />
        </div>`}
        <div class="about"><section id="trials" class="listing">
          <h3>Tried</h3>
          ${all.map((each) => html`<button type="button" aria-pressed=${each === trial} onClick=${() => chosen.set(each)}>
            <span class="clip grow" title=${each.name}>${each.name}</span><span class="clip muted">${each.result?.label}</span>
            ${each.result || each.error ? html`<${Decision} value=${each.result?.decision ?? "error"} />` : html`<${Badge}>Waiting<//>`}
          </button>`)}
        </section></div>
      <//>
    </div>` : html`<div class=${classes("drop", isOver && "over")}>
      <${Empty} icon="scan-search" title="Drop images here"><p>See what the model in service makes of them. They are not logged, and do not count towards the yield.</p>${choose}<//>
    </div>`}
  <//>`;
}

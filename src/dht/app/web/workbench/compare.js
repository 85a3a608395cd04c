// One model beside another, class by class.
import { useApi } from "../api.js";
import { when } from "../format.js";
import { Badge, Button, Card, html, Notice, Problem, useAction, useState } from "../ui.js";
import { ModelChoice, Running, sentence, Sentences, signed } from "./common.js";

const TONES = { worse: "bad", better: "good" };

const Table = ({ rows: [head, ...rows] }) =>
  html`<div class="scroll"><table>
    <thead><tr>${head.map((cell, at) => html`<th class=${at ? "number" : ""}>${sentence(`${cell} `)}</th>`)}</tr></thead>
    <tbody>${rows.map((row) => html`<tr>${row.map((cell, at) => html`<td class=${at ? "number whole-line" : ""}>
      ${head[at] === "change" ? html`<${Badge} tone=${TONES[cell]}>${cell}<//>` : at ? cell.replace("->", "→") : cell}</td>`)}</tr>`)}</tbody>
  </table></div>`;

export const Outcome = ({ result }) =>
  html`<${Notice} tone=${TONES[result.verdict] ?? "info"}><strong>${result.headline}</strong>${result.causes.length > 0 && html`<${Sentences} list=${result.causes} />`}<//>`;

export function Compare({ number, models, live }) {
  const others = models.filter((each) => each.number !== number);
  const [old, setOld] = useState(live && live !== number ? live : (others.find((each) => each.number < number) ?? others[0]).number);
  const { data, error, reload } = useApi(`workbench/models/${number}/comparisons/${old}`, {}, { every: 1000 });
  const [start, busy] = useAction(async () => (await signed("post", `models/${number}/comparisons`, { old }), reload()));
  const { job, result } = data ?? {};
  const isRunning = job?.state === "running";
  return html`<${Card} title="Compare with an older model" id="compare" actions=${html`
    <${ModelChoice} label="The older model" models=${others} live=${live} value=${old} onChange=${setOld} />
    <${Button} icon="git-compare" busy=${busy} disabled=${isRunning} onClick=${start}>Compare<//>`}>
    <${Problem} error=${error} />
    ${isRunning && html`<${Running} job=${job} onCancelled=${reload} />`}
    ${job?.state === "failed" && html`<${Notice} tone="warn">${sentence(job.error)}<//>`}
    ${!job && !result && html`<p class="muted">Both models, under their saved limits, judge labelled images that they were not fitted to.</p>`}
    ${result && !isRunning && job?.state !== "failed" && html`
      <${Outcome} result=${result} /><${Table} rows=${result.totals} /><${Table} rows=${result.by_class} />
      <small class="muted">${result.legend} ${result.basis} ${when(result.time)}.</small>`}
  <//>`;
}

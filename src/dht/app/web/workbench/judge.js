// Judge: move the limits, and see what they do to parts that the model was not fitted to.
import { api, connection, useApi } from "../api.js";
import { count, percent } from "../format.js";
import { go, link, toast } from "../state.js";
import { Button, Card, classes, Decision, html, Notice, Page, Problem, Segments, Spinner, Stat, useAction, useEffect, useRef, useState } from "../ui.js";
import { ModelChoice, NoModel, origin, outOf, reviewLoad, signed, Verdict } from "./common.js";
import { Compare } from "./compare.js";
import { Editor } from "./editor.js";
import { Grid } from "./grid.js";
import { Limits, Tolerances } from "./limits.js";

export { stylesheets } from "./common.js";

const LISTS = { changed: "Changed", escapes: "Escapes", overkill: "Overkill", review: "To review", mistakes: "Wrong class" };
const DECISIONS = [["pass", "good"], ["review", "warn"], ["reject", "bad"], ["error", "odd"]];
const FIRST = 36; // parts of a list
const MOST = 5000;

/** One request at a time, and then the latest wish: a slider's every stop need not be worked out. */
function useTrial(number, wish) {
  const [got, setGot] = useState({});
  const isAsking = useRef(false);
  const [asked, isUp] = [JSON.stringify(wish), connection.use() === "ok"];
  useEffect(() => {
    if (isAsking.current || got.asked === asked || !isUp) return;
    isAsking.current = true;
    api.post(`workbench/models/${number}/trial`, wish)
      .then((data) => ({ data, error: null, asked }), (error) => ({ error, asked: error.status ? asked : null }))
      .then((outcome) => ((isAsking.current = false), setGot((old) => ({ ...old, ...outcome }))));
  }, [asked, got, isUp]);
  return { ...got, isStale: got.asked !== asked || Boolean(got.error) };
}

function Figures({ figures, saved }) {
  const stat = (label, of, note, tone) => html`<${Stat} label=${label} value=${of(figures)} tone=${tone} data-figure=${label}
    note=${of(saved) === of(figures) ? note : html`<span class="was">was ${of(saved)}</span>`} />`;
  const bound = (rate) => (rate?.parts ? `at most ${percent(rate.bound)}` : "none to test");
  return html`<div class="stats">
    ${figures.escapes && stat("Escapes", (each) => outOf(each.escapes), bound(figures.escapes), figures.escapes.count > 0 && "bad")}
    ${figures.overkill && stat("Overkill", (each) => outOf(each.overkill), bound(figures.overkill))}
    ${stat("To review", reviewLoad, `${count(figures.reviewed)} of ${count(figures.images)} images`)}
    ${figures.good_passed !== null && stat("Good passed", (each) => percent(each.good_passed))}
    ${figures.accuracy !== null && stat("Right class", (each) => percent(each.accuracy))}
  </div>`;
}

/** Good parts above the axis and defects below, on the bands in which the score decides. */
function Scores({ histogram: { low, high, good, defects, pass_below, reject_above } }) {
  const at = (score) => 100 * Math.min(1, Math.max(0, (score - low) / (high - low)));
  const pass = at(pass_below ?? low);
  const reject = Math.max(pass, at(reject_above));
  const bands = [["Pass", "good", pass], ["Review", "warn", reject - pass], ["Reject", "bad", 100 - reject]];
  const bars = (counts, name) => html`<div class="bars ${name}">
    ${counts.map((each) => html`<i title=${count(each)} style=${{ height: each ? `max(3px, ${100 * Math.sqrt(each / Math.max(...counts))}%)` : "0" }}></i>`)}</div>`;
  return html`<figure class="scores">
    <div class="plot" role="img" aria-label="The defect scores of good and of defective images">
      <div class="bands">${bands.map(([name, tone, width]) => html`<div class=${tone} style=${{ width: `${width}%` }}><span>${width > 11 ? name : ""}</span></div>`)}</div>
      ${bars(good, "goods")}${bars(defects, "defects")}
    </div>
    <figcaption class="muted"><small>The defect score of good images (above the line) and of defective ones (below). Novelty, the camera's checks and tolerances can overrule it.</small></figcaption>
  </figure>`;
}

const ByClass = ({ rows }) =>
  html`<div class="scroll"><table class="by-class">
    <thead><tr><th>Labelled</th><th class="share"></th><th class="number">Pass</th><th class="number">Review</th><th class="number">Reject</th></tr></thead>
    <tbody>${rows.map(({ label, decisions }) => html`<tr>
      <td>${label}${decisions.error > 0 && html`<small class="muted"> (${count(decisions.error)} not scored)</small>`}</td>
      <td class="share"><div>${DECISIONS.map(([name, tone]) => decisions[name] > 0 && html`<i class=${tone} style=${{ flexGrow: decisions[name] }}></i>`)}</div></td>
      ${DECISIONS.slice(0, 3).map(([name]) => html`<td class=${classes("number", !decisions[name] && "muted")}>${count(decisions[name])}</td>`)}
    </tr>`)}</tbody>
  </table></div>`;

function Parts({ parts, hasTolerances, hasImages, isChanged, aspect, onMore }) {
  const [chosen, setChosen] = useState(null);
  const [open, setOpen] = useState(null);
  useEffect(() => setChosen(null), [isChanged]);
  const names = Object.keys(LISTS).filter((name) => name !== "changed" || isChanged);
  const name = names.includes(chosen) ? chosen : isChanged ? "changed" : (names.find((each) => parts[each].count) ?? names[0]);
  const { count: all, first } = parts[name];
  const shown = first.filter(({ image }) => image);
  function caption(_, at) {
    const { truth, label, was, decision } = shown[at];
    return html`<small class="clip">${truth}${name === "mistakes" && html`<span class="muted">, called ${label}</span>`}</small>
      <span class="sides">${was !== decision && html`<small class="muted">${was} →</small>`}<${Decision} value=${decision} /></span>`;
  }
  const tiles = shown.map(({ image }) => image);
  return html`<${Card} id="parts">
    <div><${Segments} label="Parts" value=${name} onChange=${setChosen} options=${names.map((each) => [each, `${LISTS[each]} ${count(parts[each].count)}`])} /></div>
    ${hasTolerances && all > 0 && ["changed", "escapes"].includes(name) && html`<p class="muted">A defect that passes counts as an escape, unless the outline that you drew is within the tolerance. New outlines count from the next training.</p>`}
    ${all === 0 && html`<p class="muted">${name === "changed" ? "No part changes side under these limits." : "There are none."}</p>`}
    ${first.length > shown.length && html`<p class="muted">${hasImages ? "Some of these images are no longer in the folder." : "This model was trained elsewhere, so its images are not here."}</p>`}
    ${shown.length > 0 && html`<${Grid} tiles=${tiles} size=${124} aspect=${aspect} caption=${caption} onOpen=${(start) => setOpen({ tiles, results: shown, start })} />`}
    ${hasImages && all > first.length && first.length < MOST && html`<div><${Button} onClick=${onMore}>Show more<//></div>`}
    ${open && html`<${Editor} ...${open} onClose=${() => setOpen(null)} />`}
  <//>`;
}

function Bench({ version, model, models, onSaved }) {
  const [limits, setLimits] = useState(model.limits);
  const [side, setSide] = useState(null);
  const [shown, setShown] = useState(FIRST);
  const [resets, setResets] = useState(0);
  const { number } = version;
  const { data: overview } = useApi("workbench/labels");
  const { data: trial, error, isStale } = useTrial(number, { limits, side, shown });
  const isChanged = JSON.stringify(limits) !== JSON.stringify(model.limits);
  const [save, busy] = useAction(async () => {
    const saved = await signed("post", `models/${number}/adjusted`, { limits });
    if (saved) (toast(`Saved as model ${saved.number}.`), onSaved(saved.number));
  });
  const picture = overview?.good_part ?? Object.values(trial?.parts ?? {}).flatMap(({ first }) => first).find(({ image }) => image)?.image;
  return html`
    ${trial && html`<${Verdict} verdict=${trial.verdict} />`}
    <div class="judging">
      <${Card} class=${classes("effect", isStale && "stale")} aria-busy=${isStale} title=${trial ? `On ${trial.figures.scope}` : "Held-out parts"}
        actions=${model.has_test && trial && html`<${Segments} label="Images" options=${[["validation", "Cross-validation"], ["test", "Test split"]]}
          value=${trial.figures.scope === "the test split" ? "test" : "validation"} onChange=${setSide} />`}>
        ${trial ? html`<${Figures} ...${trial} />${trial.histogram && html`<${Scores} histogram=${trial.histogram} />`}<${ByClass} rows=${trial.by_class} />` : !error && html`<${Spinner} />`}
      <//>
      <div class="stack controls" key=${resets}>
        <${Limits} model=${model} limits=${limits} onChange=${setLimits} />
        <${Tolerances} model=${model} limits=${limits} picture=${picture} onChange=${setLimits} />
      </div>
      <div class="stack details">
        ${trial && html`<${Parts} parts=${trial.parts} hasTolerances=${limits.tolerances.zones.length + Object.keys(limits.tolerances.classes).length > 0} hasImages=${version.has_images} isChanged=${isChanged} aspect=${overview?.aspect} onMore=${() => setShown(Math.min(MOST, 4 * shown))} />`}
        ${models.models.length > 1 && html`<${Compare} number=${number} ...${models} />`}
      </div>
    </div>
    ${(isChanged || error) && html`<div class="unsaved">
      <${Notice} tone=${error ? "bad" : "info"} actions=${isChanged && html`<div class="row choices">
        <${Button} onClick=${() => (setLimits(model.limits), setResets(resets + 1))}>Reset<//>
        <${Button} kind="primary" busy=${busy} disabled=${isStale} onClick=${save}>Save as a new model<//></div>`}>
        ${error ? error.message : trial && html`Not saved. <span class="brief">Escapes ${outOf(trial.figures.escapes)}, overkill ${outOf(trial.figures.overkill)}, review ${reviewLoad(trial.figures)}.</span>`}
      <//>
    </div>`}`;
}

export default function Judge({ params }) {
  const models = useApi("workbench/models", { after: params.model });
  const all = models.data?.models;
  const version = all?.find(({ number }) => number === Number(params.model)) ?? all?.[0];
  const model = useApi(version && `workbench/models/${version.number}/limits`);
  const [report, busy] = useAction(() => api.download(`workbench/models/${version.number}/report`, {}, `model-${version.number}.html`));
  const choose = (number) => go("judge", { model: number });
  return html`<${Page} class="narrow" title="Judge" lead=${version && origin(version)} actions=${version && html`
    <${ModelChoice} label="Model" ...${models.data} value=${version.number} onChange=${choose} />
    ${version.has_images && html`<${Button} icon="download" busy=${busy} onClick=${report}>Report<//>`}
    <${Button} icon="rocket" href=${link("release")}>Go to Release<//>`}>
    <${Problem} error=${models.error ?? model.error} />
    ${all?.length === 0 ? html`<${NoModel} />`
      : model.data ? html`<${Bench} key=${version.number} version=${version} model=${model.data} models=${models.data} onSaved=${choose} />`
      : !(models.error ?? model.error) && html`<${Spinner} />`}
  <//>`;
}

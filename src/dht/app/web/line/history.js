// History: any part of the log, the line's figures over time, and exports. The whole search is in
// the address, so it can be bookmarked and sent.
import { api, useApi } from "../api.js";
import { count, percent, plural, when } from "../format.js";
import { go, toast } from "../state.js";
import { Badge, Button, Card, classes, Decision, Dialog, Empty, Field, html, Icon, Page, Problem, Spinner, Stat, submitted, useAction, useKeys, useMemo, useRef } from "../ui.js";
import { Thumbnail } from "../viewer/viewer.js";
import { pictureOf, said, useAnswering } from "./answering.js";
import { About, Answers, PartHeadline, PartViewer } from "./part.js";
import { Bars, nameOf, stylesheet } from "./result.js";
import { partsIn, YieldChart } from "./yield.js";

export const stylesheets = [stylesheet, import.meta.resolve("../vendor/uplot.css")];

const FRESH = 15_000; // ms between two readings
const PERIODS = [["shift", "Last 8 hours"], ["today", "Today"], ["yesterday", "Yesterday"], ["week", "Last 7 days"], ["month", "Last 30 days"], ["custom", "Custom"]];
const DECISIONS = [["pass", "Pass"], ["reject", "Reject"], ["review", "Review"], ["error", "Error"]];
const REVIEWS = [["awaiting", "Awaits review"], ["answered", "Answered"], ["changed", "Label corrected"]];
const FILTERS = ["text", "period", "from", "to", "product", "station", "lot", "decision", "label", "review"];

const midnight = (daysAgo) => new Date(new Date().setDate(new Date().getDate() - daysAgo)).setHours(0, 0, 0, 0);

/** In seconds. `to` includes its minute. */
function spanOf({ period, from, to }) {
  const [start, end] = {
    shift: [Date.now() - 8 * 3_600_000],
    today: [midnight(0)],
    yesterday: [midnight(1), midnight(0)],
    week: [midnight(6)],
    month: [midnight(29)],
    custom: [Date.parse(from), Date.parse(to) + 60_000],
  }[period] ?? [];
  const seconds = (ms) => (Number.isFinite(ms) ? Math.min(Math.max(Math.floor(ms / 1000), 0), 2 ** 37) : undefined);
  return { start: seconds(start), end: seconds(end) };
}

/** As a datetime-local input writes it. */
function localTime(seconds) {
  const date = new Date(1000 * seconds);
  return new Date(date - 60_000 * date.getTimezoneOffset()).toISOString().slice(0, 16);
}

function Filters({ params, narrow }) {
  const values = useApi("history/values").data;
  const changed = (name) => (event) => narrow({ [name]: event.target.value.trim() && event.target.value });
  function select(name, label, any, options) {
    const isKnown = !params[name] || options.some(([value]) => value === params[name]);
    return html`<${Field} label=${label}>
      <select name=${name} value=${params[name] ?? ""} onChange=${changed(name)}>
        <option value="">${any}</option>
        ${[...options, ...(isKnown ? [] : [[params[name], params[name]]])].map(([value, text]) => html`<option value=${value}>${text}</option>`)}
      </select>
    <//>`;
  }
  const named = (names = []) => names.map((name) => [name, name]);
  const input = (name, label, more) => html`<${Field} label=${label}>
    <input key=${more.type ? undefined : params[name]} name=${name} defaultValue=${params[name] ?? ""} onChange=${changed(name)} ...${more} />
  <//>`;
  return html`<div class="filters">
    ${select("period", "Time", "All time", PERIODS)}
    ${params.period === "custom" && [["from", "From"], ["to", "To"]].map(([name, label]) => input(name, label, { type: "datetime-local", value: params[name] ?? "" }))}
    ${(values?.products.length > 1 || params.product) && select("product", "Product", "All", named(values?.products))}
    ${(values?.stations.length > 0 || params.station) && select("station", "Station", "All", named(values?.stations))}
    ${input("lot", "Lot", { placeholder: "All", maxlength: 1000 })}
    ${select("decision", "Decision", "All", DECISIONS)}
    ${select("label", "Class", "All", named(values?.labels))}
    ${select("review", "Review", "All", REVIEWS)}
    ${FILTERS.some((name) => params[name]) && html`<${Button} kind="quiet" icon="x" onClick=${() => go("history")}>Clear<//>`}
  </div>`;
}

function Figures({ scope, label, narrow }) {
  const options = { every: FRESH, keep: true };
  const trend = useApi("history/yield", { ...scope, offset: -new Date().getTimezoneOffset() }, options);
  const defects = useApi("history/defects", scope, options);
  const total = (name) => trend.data?.steps.reduce((sum, step) => sum + (name ? step.decisions[name] : partsIn(step.decisions)), 0);
  const [parts, most] = [total(), defects.data?.[0]?.images];
  if (parts === 0 && !trend.loading) return null;
  return html`<div id="figures" class="history-figures" aria-busy=${trend.loading || defects.loading}>
    <${Card}>
      <div class="stats">
        <${Stat} id="yield" label="Yield" value=${percent(parts ? total("pass") / parts : null)} />
        <${Stat} id="parts" label="Parts" value=${count(parts)} />
        <${Stat} label="Rejected" value=${count(total("reject"))} />
        <${Stat} label="To review" value=${count(total("review"))} />
        <${Stat} label="Errors" value=${count(total("error"))} />
      </div>
      <${Problem} error=${trend.error} />
      ${parts ? html`<${YieldChart} data=${trend.data} onSelect=${(start, end) => narrow({ period: "custom", from: localTime(start), to: localTime(end) })} />` : !trend.error && html`<${Spinner} />`}
    <//>
    <${Card} id="defects" title="Defects by class" actions=${html`<small class="muted">Images</small>`}>
      <${Problem} error=${defects.error} />
      ${most ? html`<${Bars} picked=${label} onPick=${(picked) => narrow({ label: picked === label ? null : picked })}
        rows=${defects.data.map(({ label, images }) => ({ label, share: images / most, text: count(images) }))} />`
        : defects.data && html`<${Empty} icon="circle-check" title="No defects" />`}
    <//>
  </div>`;
}

function Rows({ rows, onOpen }) {
  const has = (name) => rows.some(({ record }) => record[name]);
  const several = (name) => new Set(rows.map(({ record }) => record[name])).size > 1;
  const columns = [has("lot") && ["lot", "Lot"], has("station") && ["station", "Station"], several("product") && ["product", "Product"]].filter(Boolean);
  return html`<table id="rows" class="rows">
    <thead><tr>
      <th>Part</th><th>Decision</th><th>Class</th><th class="wide-only">Time</th>${columns.map(([, title]) => html`<th class="wide-only">${title}</th>`)}
    </tr></thead>
    <tbody>${rows.map(({ record, has_image, reviewed }) => html`<tr key=${record.key} onClick=${() => onOpen(record.key)}>
      <td><button type="button" class="name">
        ${has_image ? html`<${Thumbnail} src=${pictureOf(record.key)} />` : html`<span class="thumbnail none"></span>`}
        <span>
          <span class="clip" title=${nameOf(record)}>${nameOf(record)}${record.view && html` <span class="muted">${record.view}</span>`}</span>
          <small class="muted clip narrow-only">${when(record.time)}</small>
        </span>
      </button></td>
      <td><${Decision} value=${record.decision} /></td>
      <td><div class="class">
        <span class="clip">${record.correction ?? record.label ?? "–"}</span>
        ${reviewed ? html`<${Badge} tone="info">${record.correction === record.label ? "Confirmed" : record.correction ? "Corrected" : "Set aside"}<//>`
          : record.queued && html`<${Badge}>Waiting<//>`}
      </div></td>
      <td class="wide-only muted clip">${when(record.time)}</td>
      ${columns.map(([name]) => html`<td class="wide-only clip" title=${record[name]}>${record[name]}</td>`)}
    </tr>`)}</tbody>
  </table>`;
}

function PartDialog({ partKey, neighbours, onOpen, onAnswered }) {
  const { data: part = null, error, reload } = useApi(`history/${encodeURIComponent(partKey)}`);
  const body = useRef();
  const answering = useAnswering(part, (saved) => {
    if (saved) toast(`#${saved.id} ${saved.stands ? "is saved" : "stays"} as ${said(saved.label)}.`);
    reload();
    onAnswered();
  });
  const [newer, older] = neighbours.map((key) => key && !answering.isBusy && (() => onOpen(key)));
  useKeys({ arrowleft: newer, arrowright: older }, { within: body });
  const actions = html`
    <${Button} kind="quiet" icon="chevron-left" title="Newer" shortcut="←" disabled=${!newer} onClick=${newer || undefined} />
    <${Button} kind="quiet" icon="chevron-right" title="Older" shortcut="→" disabled=${!older} onClick=${older || undefined} />`;
  return html`<${Dialog} wide title=${part ? nameOf(part.record) : "Part"} actions=${actions} onClose=${() => onOpen(null)}>
    <div ref=${body} class="split" tabindex="-1" autofocus>
      ${part ? html`<${PartViewer} part=${part} answering=${answering} />` : html`<div class="card">${error ? html`<${Problem} error=${error} />` : html`<${Spinner} />`}</div>`}
      <div class="panel stack">
        ${part && html`<${PartHeadline} part=${part} />`}
        <${Answers} key="answers" part=${part} answering=${answering} within=${body} />
        ${part && html`<${About} part=${part} onOpen=${(key) => answering.isBusy || onOpen(key)} />`}
      </div>
    </div>
  <//>`;
}

export default function History({ params }) {
  const { text, product, station, lot, decision, label, review, before, part } = params;
  const scope = { ...useMemo(() => spanOf(params), [params.period, params.from, params.to]), product, station, lot };
  const search = { ...scope, text, decision, label, review };
  const found = useApi("history", { ...search, before }, { every: text || before || part ? undefined : FRESH, keep: true });
  const narrow = (more) => go("history", { ...params, before: null, ...more });
  const open = (key) => go("history", { ...params, part: key }, { replace: Boolean(part) });
  const box = useRef();
  useKeys({ "/": () => box.current.select() });
  const [saveTable, isSavingTable] = useAction(() => api.download("history/results.csv", search, "results.csv"));
  const [saveImages, isSavingImages] = useAction(() => api.download("history/images.zip", search, "images.zip"));

  const { rows = [], total, is_at_least, has_more } = found.data ?? {};
  const place = rows.findIndex(({ record }) => record.key === part);
  const turn = (next) => (narrow({ before: next }), document.getElementById("found").scrollIntoView());
  const searchBox = html`<form class="search" role="search" onSubmit=${submitted((fields) => narrow({ text: fields.text.trim() }))}>
    <label><${Icon} name="search" />
      <input ref=${box} key=${text} type="search" name="text" defaultValue=${text ?? ""} maxlength="1000" aria-label="Part, lot or file name"
        placeholder="Part, lot or file name" onInput=${(event) => text && !event.target.value && narrow({ text: null })} />
    </label>
    <${Button} type="submit">Find<//>
  </form>`;
  const exports = html`
    <${Button} icon="download" title="Export every match as a table" busy=${isSavingTable} disabled=${!total} onClick=${saveTable}>CSV<//>
    <${Button} icon="images" title="Export every match's stored image" busy=${isSavingImages} disabled=${!total} onClick=${saveImages}>Images<//>`;

  return html`<${Page} title="History" actions=${searchBox}>
    <${Filters} params=${params} narrow=${narrow} />
    ${!text && html`<${Figures} scope=${scope} label=${label} narrow=${narrow} />`}
    <${Card} key="found" id="found" class=${classes(found.loading && "stale")} aria-busy=${found.loading} actions=${exports}
      title=${found.data ? `${is_at_least ? "Over " : ""}${plural(total, "image")}` : "Images"}>
      <${Problem} error=${found.error} />
      ${rows.length > 0 && html`<${Rows} rows=${rows} onOpen=${open} />`}
      ${!found.data && !found.error && html`<${Spinner} />`}
      ${found.data && !rows.length && (FILTERS.some((name) => params[name])
        ? html`<${Empty} icon="search" title="Nothing matches">Check the spelling, or clear a filter.<//>`
        : html`<${Empty} icon="inbox" title="The log is empty">Every part that the line inspects appears here.<//>`)}
      ${(before || has_more) && html`<div class="row pager">
        <${Button} disabled=${!before} onClick=${() => turn(null)}>Newest<//>
        <${Button} icon="chevron-right" disabled=${!has_more} onClick=${() => turn(rows.at(-1).record.id)}>Older<//>
      </div>`}
    <//>
    ${part && html`<${PartDialog} partKey=${part} onOpen=${open} onAnswered=${found.reload}
      neighbours=${[-1, 1].map((step) => place >= 0 && rows[place + step]?.record.key)} />`}
  <//>`;
}

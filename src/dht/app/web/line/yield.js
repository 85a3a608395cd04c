// Yield over time, with each change of model marked.
import { count, percent, plural, shortHash, when } from "../format.js";
import { html, useLayoutEffect, useRef, useState } from "../ui.js";
import uPlot from "../vendor/uplot.js";

const HEIGHT = 190;
const DAY = 86_400;

export const partsIn = (decisions) => Object.values(decisions).reduce((a, b) => a + b, 0);

const clock = new Intl.DateTimeFormat(undefined, { hour: "numeric", minute: "2-digit" });
const day = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const dayAndClock = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

function tick(seconds) {
  const date = new Date(1000 * seconds);
  return (date.getHours() || date.getMinutes() ? clock : day).format(date);
}

/** Steps without parts are gaps: the line was standing. */
function seriesOf({ seconds, steps }) {
  const known = new Map(steps.map((step) => [step.start, step]));
  const starts = Array.from({ length: (steps.at(-1).start - steps[0].start) / seconds + 1 }, (_, index) => steps[0].start + index * seconds);
  const shares = starts.map((start) => known.get(start)?.decisions).map((each) => (each && partsIn(each) ? each.pass / partsIn(each) : null));
  return { columns: [starts.map((start) => start + seconds / 2), shares], steps: starts.map((start) => known.get(start)) };
}

function plotOf(element, data, onPoint, onSelect) {
  const colour = (name) => {
    element.style.color = `var(--${name})`;
    return getComputedStyle(element).color;
  };
  const [accent, muted, line, odd] = ["accent", "muted", "line", "odd"].map(colour);
  const { columns, steps } = seriesOf(data);
  const marks = data.changes.map((change) => Date.parse(change.time) / 1000);
  const ends = [data.steps[0].start, data.steps.at(-1).start + data.seconds, ...marks];
  const axis = { stroke: muted, font: "12px Inter, sans-serif", ticks: { show: false }, grid: { stroke: line, width: 1 } };
  function drawMarks({ ctx, bbox, valToPos }) {
    ctx.save();
    Object.assign(ctx, { strokeStyle: odd, fillStyle: odd, lineWidth: 1.5 * devicePixelRatio });
    ctx.setLineDash([4 * devicePixelRatio, 3 * devicePixelRatio]);
    for (const x of marks.map((mark) => valToPos(mark, "x", true))) {
      ctx.stroke(new Path2D(`M${x} ${bbox.top}v${bbox.height}`));
      ctx.fill(new Path2D(`M${x} ${bbox.top}l${-5 * devicePixelRatio} ${-7 * devicePixelRatio}h${10 * devicePixelRatio}z`));
    }
    ctx.restore();
  }
  return new uPlot({
    width: element.clientWidth,
    height: HEIGHT,
    padding: [10, 16, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { setScale: false, dist: 8 } },
    scales: {
      x: { range: [Math.min(...ends), Math.max(...ends)] },
      y: { range: (_, least) => [Math.max(0, Math.min(least - (1 - least) / 4, 0.98)), 1] },
    },
    axes: [
      { ...axis, size: 28, space: 84, grid: { show: false }, values: (_, splits) => splits.map(tick) },
      { ...axis, size: 52, space: 36, values: (_, splits) => splits.map((share) => `${Number((100 * share).toFixed(1))}%`) },
    ],
    series: [{}, { stroke: accent, width: 2, points: { show: true, size: columns[0].length > 40 ? 3 : 6, fill: accent } }],
    hooks: {
      draw: [drawMarks],
      setCursor: [({ cursor }) => onPoint(steps[cursor.idx])],
      setSelect: [({ select, posToVal }) => select.width && onSelect(...[select.left, select.left + select.width].map((x) => posToVal(x, "x")))],
    },
  }, columns, element);
}

/** `onSelect(start, end)` gets the seconds that the user dragged across. */
export function YieldChart({ data, onSelect }) {
  const [element, selecting] = [useRef(), useRef()];
  const [step, setStep] = useState();
  selecting.current = onSelect;
  useLayoutEffect(() => {
    let plot;
    function draw() {
      plot?.destroy();
      plot = plotOf(element.current, data, setStep, (...span) => selecting.current(...span));
    }
    const sizes = new ResizeObserver(draw);
    sizes.observe(element.current);
    addEventListener("themechange", draw);
    return () => (sizes.disconnect(), removeEventListener("themechange", draw), plot?.destroy());
  }, [JSON.stringify(data)]);
  const span = step && (data.seconds === DAY ? day.format(1000 * step.start + 43_200_000) : dayAndClock.formatRange(1000 * step.start, 1000 * (step.start + data.seconds)));
  return html`
    <div ref=${element} class="chart" style=${{ height: `${HEIGHT}px` }} role="img" aria-label="Yield over time"></div>
    <small class="muted clip">${step
      ? `${span}: ${percent(step.decisions.pass / partsIn(step.decisions))} of ${plural(partsIn(step.decisions), "part")} passed, ${count(step.decisions.reject)} rejected`
      : "Drag across the chart to look at a shorter time."}</small>
    ${data.changes.length > 0 && html`<ul id="changes" class="changes">${data.changes.toReversed().map((change) => html`<li>
      ${when(change.time)}: ${change.product && `${change.product} `}changed to model <code>${shortHash(change.model)}</code>${change.operator && `, by ${change.operator}`}${change.note && ` (${change.note})`}
    </li>`)}</ul>`}`;
}

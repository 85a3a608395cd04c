// Images in a grid, to be selected or opened.
import { fileName } from "../format.js";
import { classes, html, Icon } from "../ui.js";
import { Thumbnail } from "../viewer/viewer.js";

/** The grid is one stop for Tab, and the arrows move within it. */
function moveFocus(event) {
  const grid = event.currentTarget;
  const across = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const by = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
  const faces = [...grid.querySelectorAll(".face")];
  if (!by) return;
  event.preventDefault();
  faces[faces.indexOf(event.target) + by]?.focus();
}

/**
 * With `selection` (a Set of IDs), a click calls `onToggle(index, event)` and a corner button
 * `onOpen(index)`. Without, a click opens. `caption(tile, index)` goes under each picture.
 */
export function Grid({ tiles, selection, onToggle, onOpen, caption, size = 120, aspect = 1 }) {
  const shape = Math.min(8, Math.max(1 / 3, aspect));
  const style = { "--tile": `${Math.round(size * Math.sqrt(shape))}px`, "--shape": shape };
  return html`<div class="tiles" style=${style} onKeyDown=${moveFocus}>
    ${tiles.map((tile, at) => html`
      <div key=${tile.src} class=${classes("tile", selection?.has(tile.id) && "selected")} data-id=${tile.id}>
        <button type="button" class="face" title=${tile.name} aria-label=${fileName(tile.name)} aria-pressed=${selection?.has(tile.id)} tabindex=${at ? -1 : 0}
          onClick=${(event) => (selection ? onToggle(at, event) : onOpen(at))} onDblClick=${selection && (() => onOpen(at))}
          onKeyDown=${(event) => event.key === "Enter" && (event.preventDefault(), onOpen(at))}>
          <${Thumbnail} src=${tile.src} size=${size > 160 ? 360 : 200} />
          ${selection?.has(tile.id) && html`<span class="tick"><${Icon} name="check" /></span>`}
        </button>
        ${selection && html`<button type="button" class="open" tabindex="-1" title="Open" aria-label="Open ${fileName(tile.name)}" onClick=${() => onOpen(at)}>
          <${Icon} name="maximize" />
        </button>`}
        ${caption?.(tile, at)}
      </div>`)}
  </div>`;
}

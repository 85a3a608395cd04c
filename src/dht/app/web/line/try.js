import { Card, html, Page, useState } from "../ui.js";
import { Viewer } from "../viewer/viewer.js";

export default function Try({ params }) {
  const [shapes, setShapes] = useState([]);
  return html`<${Page} title="Try" fill><div class="split">
    <${Viewer} src="parts/${params.id ?? 1}/picture" shapes=${shapes} onChange=${setShapes} reference=${{ src: "parts/2/picture" }} />
    <${Card} title="Shapes"><p id="shapes">${JSON.stringify(shapes)}</p><//>
  </div><//>`;
}
